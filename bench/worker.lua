-- Tenon's side of the benchmarks. It reads one command a line, and answers each with one line.
local tn = require("tenon")

dofile("bench/ops.lua")

local commands, state = {}, {}

--- Each input is a local of the setup code and of the expression to time.
---@param path string
---@param setup string
---@param expression string
---@param device string
function commands.prepare(path, setup, expression, device)
  local inputs, lines = tn.load(path), { "local tn, inputs = ..." }
  state.device = device
  for name, input in pairs(inputs) do
    if device ~= "cpu" then inputs[name] = input:to(device) end
    lines[#lines + 1] = ("local %s = inputs.%s"):format(name, name)
  end
  lines[#lines + 1] = setup
  lines[#lines + 1] = ("return function() return %s end,"):format(expression)
  lines[#lines + 1] = ("function(calls) for _ = 1, calls do local _ = %s end end"):format(expression)
  state.inputs = inputs -- Or a result could take the memory of one that is not used, and seem to need none.
  state.once, state.repeatedly = assert(load(table.concat(lines, "\n"), "=row"))(tn, inputs)
end

function commands.call() state.results = { state.once() } end

--- Saves what `call` gave, under names that sort in order.
---@param path string
function commands.save(path)
  local tensors = {}
  for i, result in ipairs(tn.is_tensor(state.results[1]) and state.results or state.results[1]) do
    tensors[("%06d"):format(i)] = result
  end
  tn.save(path, tensors)
  state.results = nil
end

---@param calls string
---@return number seconds
function commands.time(calls)
  local start = tn.clock()
  state.repeatedly(tonumber(calls))
  if state.device ~= "cpu" then tn.synchronize(state.device) end
  return tn.clock() - start
end

for line in io.lines() do
  local words = {}
  for word in (line .. "\t"):gmatch("([^\t]*)\t") do
    words[#words + 1] = word
  end
  io.write(commands[words[1]](table.unpack(words, 2)) or "done", "\n"):flush()
end
