-- Op schemas. One that is accepted must print as a schema that means the same, and its op must take calls.
local support = require("spec.fuzz.support")
local tn = require("tenon")

local function echo(x) return x end

--- Defines the op and calls it, and gives its schema as Tenon prints it.
local function printed(text)
  local library = tn.Library("fuzz")
  local _ <close> = setmetatable({}, { __close = function() library:close() end })
  local is_valid, op = support.try(text, function() return (library:op(text, echo)) end)
  if not is_valid then return nil end
  support.try(text, function() op() end)
  support.try(text, function() op(tn.ones(2), 1) end)
  return tn.describe_op(op).overloads[1].schema
end

local function run(input)
  local schema = printed(input)
  if schema then assert(printed(schema) == schema, "the printed schema does not read back: " .. schema) end
end

return {
  run = run,
  seeds = {
    "f(Tensor x) -> Tensor",
    "fuzz::add.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
    "g.out(Tensor self, int[2] size=3, *, Tensor(a!) out) -> Tensor(a!)",
    'h(Tensor?[] xs, SymInt[]? dims=None, str mode="a\\n\'b", ScalarType? dtype=4) -> (Tensor values, int[] at)',
    "view_(Tensor(a -> *) self, float[] p=[0.5, -inf], bool end=False, Generator? generator=None) -> ()",
  },
  -- stylua: ignore
  words = {
    "Tensor", "Scalar", "int", "float", "bool", "str", "ScalarType", "MemoryFormat", "Layout", "Any", "complex", "None",
    "True", "inf", "(a!)", "(a|b)", "[]", "[255]", "?", "->", "::", ".out", ".default", "*, ", "=", ", int n=1", "1e999",
  },
}
