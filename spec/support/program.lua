-- Runs the `tenon` program, and gives the specs scratch files.
local program = {}

local BUILD = os.getenv("TENON_BUILD") or "build"

program.path = BUILD .. "/tenon"
program.is_sanitized = BUILD:find("sanitize$") ~= nil

--- A prefix for a command, with the variables that other_system.c reads.
function program.on_other_system(variables)
  return ("%s ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD=%s/spec/other_system.so"):format(variables, BUILD)
end

function program.quote(word) return "'" .. word:gsub("'", "'\\''") .. "'" end

--- Gives what a shell command printed, on both streams, and its exit status.
function program.shell(command)
  local pipe = assert(io.popen("(" .. command .. ") 2>&1 </dev/null"))
  local output = pipe:read("a")
  return output, (select(3, pipe:close()))
end

--- The same for the program. `words.prefix` goes before it in the command.
function program.run(words)
  local command = { words.prefix or "", program.path }
  for _, word in ipairs(words) do
    command[#command + 1] = program.quote(word)
  end
  return program.shell(table.concat(command, " "))
end

local Folder = {}
Folder.__index = Folder

function Folder:write(name, text)
  local file <close> = assert(io.open(self.path .. "/" .. name, "wb"))
  file:write(text)
  return self.path .. "/" .. name
end

function Folder:read(name)
  local file <close> = assert(io.open(self.path .. "/" .. name, "rb"))
  return file:read("a")
end

function Folder:list() return (program.shell("ls -A " .. program.quote(self.path))) end

function Folder:__close() program.shell("rm -r " .. program.quote(self.path)) end

--- For `local folder <close> = program.folder()`.
function program.folder() return setmetatable({ path = program.shell("mktemp -d"):match("[^\n]*") }, Folder) end

return program
