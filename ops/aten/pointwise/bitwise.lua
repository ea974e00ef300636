-- Operations on the bits of integers, which are the logical ones on bools.
local bundled = require("tenon.registry.bundled")
local elementwise = require("ops.lib.elementwise")
local samples = require("ops.lib.samples")

local aten = bundled.aten

local function two_tensors() return { { samples.integers(100, 2, 3), samples.integers(5, 3) } } end
local function tensor_and_scalar() return { { samples.integers(100, 2, 3), 3 } } end
local function scalar_and_tensor() return { { 77, samples.integers(5, 3) } } end

for _, row in ipairs({
  { "bitwise_and", "bitwise_and", "Scalar", "`self & other`." },
  { "bitwise_or", "bitwise_or", "Scalar", "`self | other`." },
  { "bitwise_xor", "bitwise_xor", "Scalar", "`self ~ other`." },
  { "bitwise_left_shift", "shift_left", "Tensor_Scalar", "`self << other`." },
  { "bitwise_right_shift", "shift_right", "Tensor_Scalar", "`self >> other`, which keeps the sign." },
}) do
  local name, kernel, scalar_overload, doc = table.unpack(row)
  elementwise(
    aten,
    name .. ".Tensor(Tensor self, Tensor other) -> Tensor",
    kernel,
    { doc = doc, examples = two_tensors }
  )
  aten:op(name .. "." .. scalar_overload .. "(Tensor self, Scalar other) -> Tensor", nil, {
    same_as = "Tensor",
    examples = tensor_and_scalar,
  })
  aten:op(name .. ".Scalar_Tensor(Scalar self, Tensor other) -> Tensor", nil, {
    same_as = "Tensor",
    examples = scalar_and_tensor,
  })
end

elementwise(aten, "bitwise_not(Tensor self) -> Tensor", "bitwise_not", {
  doc = "`~self`.",
  examples = function() return { { samples.integers(100, 3) }, { samples.mask(3) } } end,
})
