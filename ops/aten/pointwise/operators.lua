-- Python's bitwise operators, which exported programs call by these names.
local bundled = require("tenon.registry.bundled")
local samples = require("ops.lib.samples")

local aten = bundled.aten

local EXAMPLES = {
  Tensor = function() return { { samples.integers(100, 2, 3), samples.integers(5, 3) } } end,
  Scalar = function() return { { samples.integers(100, 2, 3), 3 } } end,
}

for _, row in ipairs({
  { "and", "bitwise_and" },
  { "or", "bitwise_or" },
  { "xor", "bitwise_xor" },
  { "lshift", "bitwise_left_shift" },
  { "rshift", "bitwise_right_shift" },
}) do
  local operator, name = table.unpack(row)
  for _, other in ipairs({ "Tensor", "Scalar" }) do
    aten:op(
      ("__%s__.%s(Tensor self, %s other) -> Tensor"):format(operator, other, other),
      function(x, y) return aten[name](x, y) end,
      {
        doc = other == "Tensor" and ("`%s`."):format(name) or nil,
        examples = EXAMPLES[other],
        inplace = false,
        out = false,
      }
    )
    aten:op(
      ("__i%s__.%s(Tensor(a!) self, %s other) -> Tensor(a!)"):format(operator, other, other),
      function(x, y) return aten[name .. "_"](x, y) end,
      { doc = other == "Tensor" and ("`%s_`."):format(name) or nil, examples = EXAMPLES[other], inplace = false }
    )
  end
end
