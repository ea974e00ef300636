-- Exported programs. Changes to raw bytes would mostly stop at the JSON parser, so an input is a list of edits. Its
-- first byte picks a sample, and each four after that change a token of its documents, or a byte of its archive.
local exported = require("spec.support.exported")
local support = require("spec.fuzz.support")
local tn = require("tenon")

local MAX_EDITS = 6

local function vector() return tn.tensor({ 1.0, -2.0, 3.0 }) end

-- A loop whose test was changed might never end, so no sample here has one.
local CALLS = {
  { "perceptron", function() return tn.ones(2, 3) end },
  { "constrained", function() return tn.ones(8), tn.ones(5), tn.ones(2, 6) end },
  { "stateful", vector },
  { "stateful_decomposed", vector },
  { "layouts", function() return tn.ones(2, 3) end },
  { "control", function() return tn.ones(3, 2) end },
  { "regions", function() return tn.ones(1, 3) end },
  { "value_dependent", function() return tn.ones(4), tn.tensor(2) end },
  { "recurrent", function() return tn.ones(2, 6, 3) end },
  {
    "containers",
    function()
      local pair = { vector(), vector() }
      return pair, { image = vector(), extra = { gain = vector() } }, nil, 2, { span = pair, count = 4 }
    end,
  },
}

-- Sizes are small or beyond any memory, so that a program which is valid is also quick.
-- stylua: ignore
local VALUES = {
  "0", "1", "2", "3", "-1", "-2", "7", "13", "4611686018427387904", "9223372036854775807", "-9223372036854775808", "0.5",
  "1e400", "null", "true", "false", "[]", "{}", '""', '"NaN"', '"\\u001b"', '[{"as_int": 1}]', '{"as_none": true}',
  '{"as_int": -1}', '{"as_ints": []}', '{"as_float": 0.5}', '{"as_tensors": []}', '{"as_string": "x"}',
  '{"as_sym_int": {"as_name": "x"}}', '{"as_tensor": {"name": "x"}}', '{"as_device": {}}', '"_operator.floordiv"',
  '"torch.sym_ite"', '"torch.ops.higher_order.cond"', '"torch.ops.higher_order.scan"', '"torch.ops.aten.view.default"',
  '"torch.ops.aten.add_.Tensor"', '"torch.ops.aten.split.Tensor"', '"1 // 0"', '"s1 > 2"', '"1 < 2"', '"2 ** -1"',
}

--- The first and last position of each value and key in a JSON text, those within strings included.
local function spans_in(text)
  local spans = {}
  for _, pattern in ipairs({ '"[^"]*"', "%-?[%w_]+" }) do
    for first, after in text:gmatch("()" .. pattern .. "()") do
      spans[#spans + 1] = { first, after - 1 }
    end
  end
  for first, opening in text:gmatch("()([[{])") do
    local last = select(2, text:find(opening == "[" and "^%b[]" or "^%b{}", first))
    spans[#spans + 1] = last and { first, last } or nil
  end
  return spans
end

--- Puts a value from the list, or a span of the same text that starts alike, in the place of a span.
local function edit_text(text, place, choice, is_borrowed)
  local spans = spans_in(text)
  if #spans == 0 then return text end
  local index = place % #spans + 1
  local span, other = spans[index], spans[(index + choice - 128) % #spans + 1]
  local replacement = is_borrowed and text:sub(other[1], other[2]) or VALUES[choice % #VALUES + 1]
  return text:sub(1, span[1] - 1) .. replacement .. text:sub(span[2] + 1)
end

local scratch, originals = support.scratch(), {}

local function archive_for(name, input)
  originals[name] = originals[name] or exported.members(name)
  local members, byte_edits = {}, {}
  for member, content in pairs(originals[name]) do
    members[member] = content
  end
  for at = 2, math.min(#input - 3, 4 * MAX_EDITS), 4 do
    local kind, place, choice = string.unpack("<BI2B", input, at)
    local member = kind % 8 == 1 and exported.WEIGHTS or exported.PROGRAM
    if kind % 8 == 0 then
      byte_edits[#byte_edits + 1] = { place, choice }
    else
      members[member] = edit_text(members[member], place, choice, kind >= 128)
    end
  end
  local bytes = exported.archive(members)
  for _, edit in ipairs(byte_edits) do
    local at = #bytes - edit[1] % #bytes
    bytes = bytes:sub(1, at - 1) .. string.char(edit[2]) .. bytes:sub(at + 1)
  end
  return bytes
end

local function run(input)
  local name, arguments = table.unpack(CALLS[(input:byte(1) or 0) % #CALLS + 1])
  local path = support.write(scratch.path .. "/input.pt2", archive_for(name, input))
  local is_loaded, program = support.try("", function() return (tn.load(path)) end)
  if not (is_loaded and getmetatable(program)) then return assert(#input > 4, program) end
  assert(not tostring(program):find("%c"), "a signature holds a file's control characters")
  local has_run, problem = support.try("", function() program(arguments()) end)
  assert(has_run or #input > 4, problem)
end

local seeds = {}
for i = 1, #CALLS do
  seeds[i], seeds[#CALLS + i] = string.char(i - 1), string.char(i - 1, 130, 37 * i % 256, i, 120)
end

return { run = run, seeds = seeds, words = { "\2\0\0\0", "\130\0\0\127", "\1\0\0\8", "\0\0\0\255" }, short_runs = 150 }
