-- What the fuzz targets share. A target has `seeds` to start from, `words` to splice in, and `run(input)`, which raises
-- only if it has found a fault.
local tn = require("tenon")

local support = {}

local ACCIDENTS = { "attempt to ", "bad argument", "stack overflow", "number has no integer", "not enough memory" }
local RUNS_BETWEEN_LEAK_CHECKS = 1000

--- Like `pcall`, but only a deliberate error is let through: one that points at the caller, not into the engine.
function support.try(input, f, ...)
  local results = table.pack(pcall(f, ...))
  if results[1] then return table.unpack(results, 1, results.n) end
  local message = tostring(results[2])
  assert(message:find("^[%w./]*spec/fuzz/%w+%.lua:%d+: "), "an accidental error: " .. message)
  local is_printable = not message:find(": cannot load ") or (utf8.len(message) and not message:find("%c"))
  assert(is_printable, "a message holds a file's control characters")
  for _, accident in ipairs(ACCIDENTS) do
    assert(not message:find(accident, 1, true) or input:find(accident, 1, true), "an accidental error: " .. message)
  end
  return false, message
end

--- Gives whether a call of `f` came to its end within the driver's limits on time and memory, and then what `pcall`
--- does. The specs have no driver, so nothing could stop `f` there, and it is not called.
function support.within_limits(f, ...)
  local set_limits = package.loaded["spec.fuzz.set_limits"]
  if not set_limits then return false end
  set_limits(0.02, 256 << 20)
  local is_done, message = pcall(f, ...)
  set_limits(0, 0)
  return is_done or not (message:find("time limit") or message:find("memory")), is_done, message
end

function support.write(path, bytes)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(bytes))
  return path
end

--- A folder that lasts as long as the table that holds its path. It is in memory where that can be had.
function support.scratch()
  local pipe <close> = assert(io.popen("mktemp -d -p /dev/shm 2>/dev/null || mktemp -d"))
  return setmetatable(
    { path = pipe:read("l") },
    { __gc = function(self) os.execute(("rm -r %q"):format(self.path)) end }
  )
end

local function live_bytes()
  collectgarbage()
  collectgarbage()
  return tn.memory().live
end

--- Gives a function that runs the target, and now and then checks that no tensor has leaked.
function support.runner(target)
  local runs, live = 0, nil
  return function(input)
    target.run(input)
    runs = runs + 1
    if runs % RUNS_BETWEEN_LEAK_CHECKS ~= 0 then return end
    live = live or live_bytes()
    assert(live_bytes() <= live + (1 << 20), "tensors have leaked")
  end
end

--- The same for libFuzzer, after writing the seeds into the folder `corpus` and the words beside it.
function support.prepare(name, corpus)
  local target = require("spec.fuzz." .. name)
  if not corpus then return support.runner(target) end
  for i, seed in ipairs(target.seeds) do
    support.write(("%s/seed-%d"):format(corpus, i), seed)
  end
  local lines = {}
  for i, word in ipairs(target.words) do
    lines[i] = '"' .. word:gsub(".", function(byte) return ("\\x%02x"):format(byte:byte()) end) .. '"\n'
  end
  support.write(corpus .. ".dict", table.concat(lines))
  return support.runner(target)
end

--- Gives a seed with a few changes, drawn from `math.random`.
function support.mutant(target)
  local function pick(list) return list[math.random(#list)] end
  local input = pick(target.seeds)
  for _ = 1, math.random(3) do
    local at, other = math.random(0, #input), pick(target.seeds)
    local from = math.random(0, #other)
    local insertion = pick({ "", string.char(math.random(0, 255)), pick(target.words), other:sub(from, from + 12) })
    input = input:sub(1, at) .. insertion .. input:sub(at + 1 + pick({ 0, 1, #insertion, #insertion, math.random(20) }))
  end
  return input
end

return support
