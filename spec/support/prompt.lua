-- Drives the prompt of the real program: through a pseudo-terminal, or through a pipe.
local open_terminal = require("pseudo_terminal")
local program = require("spec.support.program")

local prompt = {}

-- Only a failing spec waits this long.
local PATIENCE_SECONDS = 120
local ESCAPE_SEQUENCE = "\27%[[?%d;]*[%a@]"

local Session = {}
Session.__index = Session

--- Waits until what is shown, after the last match, matches a pattern. Gives all of that up to the match's end.
function Session:expect(pattern)
  while true do
    local shown = self.raw:gsub(ESCAPE_SEQUENCE, ""):gsub("\r", "")
    local _, last = shown:find(pattern, self.seen + 1)
    if last then
      local text = shown:sub(self.seen + 1, last)
      self.seen = last
      return text
    end
    local more = self.terminal:read(PATIENCE_SECONDS)
    if not more then error(("expected %q after:\n%s"):format(pattern, shown:sub(self.seen + 1)), 2) end
    self.raw = self.raw .. more
  end
end

--- Waits until the program is well into some work that prints nothing, or with `is_blocked` until it sleeps.
function Session:await_work(is_blocked)
  local first_ticks
  for _ = 1, PATIENCE_SECONDS * 100 do
    local file <close> = assert(io.open(("/proc/%d/stat"):format(self.terminal:id())))
    local state, ticks = file:read("a"):match("%) (%a)" .. (" %S+"):rep(10) .. " (%d+)")
    first_ticks = first_ticks or tonumber(ticks)
    if is_blocked and state == "S" or tonumber(ticks) > first_ticks + 5 then return end
    self.raw = self.raw .. (self.terminal:read(0.01) or "")
  end
  error("the program never got to work", 2)
end

function Session:type(keys) assert(self.terminal:write(keys)) end

function Session:await_prompt() return self:expect("%f[^\n%z]%a+> ") end

--- Types keys and Enter, and gives what is printed between that line and the next prompt.
function Session:enter(keys)
  self:type(keys .. "\r")
  self:expect("\n")
  return (self:await_prompt():gsub("\n?%a+> $", ""))
end

--- Reads the rest of the output, and gives the exit status.
function Session:wait()
  for more in function() return self.terminal:read(PATIENCE_SECONDS) end do
    self.raw = self.raw .. more
  end
  return self.terminal:wait()
end

--- Presses Ctrl-D, and gives the exit status.
function Session:finish()
  self:type("\4")
  return self:wait()
end

function Session:__close() self.terminal:close() end

--- Starts the program with `words`, and the variables in `words.prefix`, and waits for its prompt.
function prompt.start(words)
  local command =
    { "exec env TERM=xterm NO_COLOR= EDITRC=/dev/null", "TENON_HISTORY=", words.prefix or "", program.path }
  for _, word in ipairs(words) do
    command[#command + 1] = program.quote(word)
  end
  local terminal = assert(open_terminal(table.concat(command, " ")))
  local session = setmetatable({ terminal = terminal, raw = "", seen = 0 }, Session)
  if not words.is_busy then session.greeting = session:await_prompt() end
  return session
end

--- Gives what the program prints for piped lines, and its status.
function prompt.pipe(lines, words)
  local folder <close> = program.folder()
  words = words or { "-i" }
  words.prefix = ("cat %s |"):format(program.quote(folder:write("input", lines)))
  return program.run(words)
end

return prompt
