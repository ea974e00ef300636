-- Makes random valid programs of the kernel IR that always end, and arguments for them. `draw(n)` gives a number from
-- 1 to n, so a seed or a fuzzer's bytes can choose.
local internal = require("spec.support.internal")
local lists = require("spec.support.lists")
local tn = require("tenon")
local builder, ir = internal("tenon.compiler.ir.builder"), internal("tenon.compiler.ir")

local TYPES = lists.words("int64 int64 int64 float64 float64 float64 bool float32 int32 uint64")
local DTYPES =
  lists.words([[float32 float32 float64 float64 int64 int32 bool int8 int16 uint8 uint16 uint32 uint64 float16
  bfloat16 float8_e5m2]])
local ON_NUMBERS = "add add sub mul neg:1 abs:1 floor_div mod fmod min max "
local OPS = {
  bool = lists.words("and or xor not:1"),
  int32 = lists.words(ON_NUMBERS .. "and or xor not:1"),
  int64 = lists.words(ON_NUMBERS .. "and or xor not:1 shift_left shift_right"),
  float64 = lists.words(
    ON_NUMBERS .. "add sub mul mul div div floor:1 ceil:1 sqrt:1 pow exp:1 log:1 sin:1 atan2 mul_or_zero"
  ),
}
OPS.uint64, OPS.float32 = OPS.int32, OPS.float64
local ELEMENTWISE = lists.words("add sub mul div maximum neg:1 floor:1 sqrt:1 exp:1 log:1 tanh:1 sigmoid:1 erf:1")
local PACKED_DTYPES = lists.words("float32 float32 float16 bfloat16 bool")
local CONSTANTS = {
  bool = { true, false },
  int64 = {
    0,
    1,
    1,
    2,
    3,
    -1,
    -2,
    4,
    7,
    10,
    63,
    64,
    -64,
    255,
    1 << 31,
    (1 << 53) + 1,
    math.maxinteger,
    math.mininteger,
  },
  float64 = { 0.0, -0.0, 1.0, 2.0, 0.5, -1.5, 0.1, 3.0, 1e-40, 2.0 ^ 31, -2.0 ^ 63, 1e300, math.huge, 0 / 0 },
}
local SIDE, STORAGE = 11, 400

local Generator = {}
Generator.__index = Generator

function Generator:pick(list) return list[self.draw(#list)] end
function Generator:one_in(n) return self.draw(n) == n end

function Generator:constant(type)
  local kind = CONSTANTS[type] and type or type == "float32" and "float64" or "int64"
  return self.b:convert(type, self:pick(CONSTANTS[kind]))
end

--- The variables in scope of a type, which may be "tensor" or "stack".
function Generator:visible(type)
  local found = {}
  for _, variable in ipairs(self.scope) do
    if variable.type == type then found[#found + 1] = variable end
  end
  return found
end

function Generator:index(tensor, dim)
  local b, counter = self.b, self.counters[#self.counters + 1 - (self:one_in(4) and self.draw(2) or 1)]
  local choice = self.draw(counter and 16 or 3)
  if choice <= 2 then return self.draw(4) - 2 end
  if choice == 3 then return b:op("mod", self:value("int64", 1), b:size(tensor, dim)) end
  if choice <= 10 then return counter end
  if choice <= 12 then return b:op("add", counter, self.draw(4) - 2) end
  if choice <= 14 then return b:op("sub", b:op("sub", b:size(tensor, dim), self.draw(2)), counter) end
  if choice == 15 then return b:op("mul", self:pick({ self.step, counter }), counter) end
  return b:op(self:pick({ "mul", "shift_left" }), counter, self:one_in(2) and self.draw(3) - 1 or self.step)
end

function Generator:element()
  local tensor, indices = self:pick(self:visible("tensor")), {}
  for d = 1, tensor.ndim do
    indices[d] = d < tensor.ndim and self:one_in(2) and self.draw(3) - 1 or self:index(tensor, d - 1)
  end
  return tensor, indices
end

--- A step of a fused pass, on the float32 values that `operand()` gives.
function Generator:fused_step(operand)
  local function apply(type, name, ...) return self.b:define(type, { op = "elementwise", name = name, ... }) end
  if self:one_in(8) then
    return self.b:define("float32", { op = "convert", dtype = self:pick({ "float16", "bfloat16" }), operand() })
  elseif self:one_in(8) then
    local condition = apply("bool", self:pick(lists.words("eq ne lt ge")), operand(), operand())
    return apply("float32", "where", condition, operand(), operand())
  end
  local name, is_unary = self:pick(ELEMENTWISE):match("([^:]+)(:?)")
  if is_unary ~= "" then return apply("float32", name, operand()) end
  return apply("float32", name, operand(), operand())
end

function Generator:value(type, depth)
  local b, choice = self.b, self.draw(depth > 0 and 14 or 5)
  if type == "float32" and choice > 11 then
    return self:fused_step(function() return self:value(type, depth - 1) end)
  end
  if choice == 1 then return self:constant(type) end
  if choice <= 3 then return self:pick(self:visible(type)) end
  if choice <= 5 then return b:load(type, self:element()) end
  if choice == 6 then return b:convert(type, self:value(self:pick(TYPES), depth - 1)) end
  if choice == 7 then
    return b:op("select", self:value("bool", depth - 1), self:value(type, depth - 1), self:value(type, depth - 1))
  end
  if type == "bool" and choice > 9 then
    local compared = self:pick(TYPES)
    return b:op(self:pick(lists.words("eq ne lt le")), self:value(compared, depth - 1), self:value(compared, depth - 1))
  end
  local op, is_unary = self:pick(OPS[type]):match("([^:]+)(:?)")
  if is_unary ~= "" then return b:op(op, self:value(type, depth - 1)) end
  local result = b:op(op, self:value(type, depth - 1), self:value(type, depth - 1))
  return op == "mul_or_zero" and b:op("add", result, b:convert(type, 0.0)) or result -- its 0 may have either sign
end

--- Fills a body with what `fill` adds, and then forgets the variables that it made.
function Generator:scoped(count, depth, fill)
  local visible = #self.scope
  if fill then fill() end
  for _ = 1, count do
    self:statement(depth)
  end
  for i = #self.scope, visible + 1, -1 do
    self.scope[i] = nil
  end
end

function Generator:breakable(statement, depth, fill)
  table.insert(self.targets, statement)
  self:scoped(self.draw(4), depth, fill)
  table.remove(self.targets)
end

local simple, compound = {}, {}

function simple.store(g)
  local tensor, indices = g:element()
  local accumulates = tensor.dtype:find("float") and g:one_in(4)
  g.b:store(
    tensor,
    indices,
    g:value(accumulates and "float64" or g:pick(TYPES), 3),
    accumulates and "accumulate" or nil
  )
end

function simple.assign(g)
  local variable = g:pick(g.scalars)
  if variable.type == "bool" or g:one_in(2) then return g.b:assign(variable, "move", g:value(variable.type, 2)) end
  g.b:assign(variable, g:pick(lists.words("add add min max")), variable, g:value(variable.type, 2))
end

function simple.define(g) table.insert(g.scope, g.b:op("move", g:value(g:pick(TYPES), 2))) end

function simple.swap(g)
  local kind = g:pick({ "tensor", "int64", "float64" })
  local first, second = table.unpack(g.pairs[kind])
  local held = g.b:assign(ir.like(first), "move", first)
  g.b:assign(first, "move", second)
  g.b:assign(second, "move", held)
end

function simple.view(g)
  local tensor = g:pick(g:visible("tensor"))
  local sizes = g:one_in(2) and { SIDE + 1 } or { 3, g.b:op("add", g.step, SIDE) }
  table.insert(
    g.scope,
    tensor.ndim > 0 and g:one_in(2) and g.b:row(tensor, g:index(tensor, 0)) or g.b:scratch(g:pick(DTYPES), sizes)
  )
end

function simple.stack(g)
  local stack = g:pick(g.stacks)
  if g.is_parallel then return end
  if g:one_in(3) then return g.b:assign(g:pick(g.pairs[stack.holds]), "pop", stack) end
  g.b:emit({ op = "push", stack, g:value(stack.holds, 1) })
end

function simple.leave(g)
  local b, fails = g.b, #g.targets == 0 or g:one_in(6)
  local function rarely() return b:op("and", g:value("bool", 2), b:op("lt", 7, g:pick(g:visible("int64")))) end
  local function leave()
    if not fails then return b:leave(g:pick(g.targets)) end
    b:emit({ op = "fail", format = "stopped at %d", g:pick(g:visible("int64")) })
  end
  local condition = g:one_in(2) and b:op("or", rarely(), rarely()) or fails and rarely() or g:value("bool", 2)
  if g:one_in(2) then return b:branch(b:op("not", condition), nil, leave) end
  b:branch(condition, leave)
end

function compound.branch(g, depth)
  g.b:branch(
    g:value("bool", 2),
    function() g:scoped(g.draw(2), depth) end,
    function() g:scoped(g.draw(3) - 1, depth) end
  )
end

function compound.block(g, depth)
  g.b:enclose("block", function(statement) g:breakable(statement, depth) end)
end

function compound.loop(g, depth)
  local turns = g.b:op("move", 0)
  g.b:enclose("loop", function(statement)
    g:breakable(statement, depth, function()
      g.b:branch(g.b:op("lt", 2, g.b:assign(turns, "add", turns, 1)), function() g.b:leave(statement) end)
    end)
  end)
end

--- A parallel loop's iterations are not independent here, so these programs are for one thread.
function compound.count(g, depth)
  local count = g:pick({ g.length, g.length, g.length, g.step, 3, SIDE - 2 })
  local targets, was_parallel = g.targets, g.is_parallel
  g.b:count(count, function(counter, statement)
    table.insert(g.counters, counter)
    local function add_counter() table.insert(g.scope, counter) end
    if g:one_in(6) then
      statement.parallel, g.is_parallel, g.targets = true, true, {}
      g:scoped(g.draw(3), depth, add_counter)
      if g:one_in(2) then
        statement.reduces = { { variable = g.total, op = "add" } }
        g.b:assign(g.total, "add", g.total, counter)
      end
    else
      g:breakable(statement, g:one_in(2) and depth or 0, add_counter)
    end
    table.remove(g.counters)
  end)
  g.targets, g.is_parallel = targets, was_parallel
end

--- A packed loop from one new tensor to another. Its reduction has the same result in any order.
function compound.packed(g)
  local b, count, values = g.b, g:pick({ SIDE + 1, 37, 70 }), g:visible("float32")
  local from, to = b:scratch(g:pick(PACKED_DTYPES), { count }), b:scratch(g:pick(PACKED_DTYPES), { count })
  local slope, largest = g:value("float64", 1), b:assign(ir.variable("float32"), "convert", 0.0)
  b:count(count, function(i) b:store(from, { i }, b:op("mul", b:convert("float64", b:op("sub", i, 5)), slope)) end)
  local loop = b:count(count, function(i)
    values[#values + 1] = b:load("float32", from, { i })
    for _ = 1, g.draw(8) do
      values[#values + 1] = g:fused_step(function() return g:one_in(2) and values[#values] or g:pick(values) end)
    end
    b:store(to, { i }, values[#values])
    local size = b:define("float32", { op = "elementwise", name = "abs", g:pick(values) })
    b:emit({ op = "elementwise", name = "maximum", result = largest, largest, size })
  end)
  loop.parallel, loop.packed, loop.reduces = true, true, { { variable = largest, op = "maximum" } }
  for _, value in ipairs({ largest, b:load("float32", to, { g.draw(count) - 1 }), b:load("float32", to, { -1 }) }) do
    b:assign(g.checksum, "add", g.checksum, b:op("select", b:op("eq", value, value), b:convert("float64", value), 1.0))
  end
end

local SIMPLE = lists.words("store store store store assign assign assign define swap view stack leave")
local COMPOUND = lists.words("count count count count branch branch block loop packed")

function Generator:statement(depth)
  self.line = self.line + 1
  self.b.where = "random:" .. self.line
  if depth > 0 and self:one_in(2) then return compound[self:pick(COMPOUND)](self, depth - 1) end
  simple[self:pick(SIMPLE)](self)
end

--- Gives a function that makes a view for the parameter, of storage that it may share with others of its dtype.
function Generator:view_maker(parameter)
  local shape, strides, stride = {}, {}, parameter.has_unit_stride and 1 or self.draw(2)
  for d = parameter.ndim, 1, -1 do
    shape[d], strides[d], stride = SIDE + self.draw(2) - 1, stride, stride * (SIDE + 1)
  end
  local key, offset = parameter.dtype .. self.draw(2), self:one_in(2) and 0 or self.draw(6)
  local is_flipped = not parameter.has_unit_stride and parameter.ndim > 0 and self:one_in(2)
  return function(storages)
    if not storages[key] then
      local values = (tn.arange(STORAGE, { dtype = "float64" }) * 1.7 + #key):sin() * 9
      storages[key] = (parameter.dtype == "bool" and values:gt(0) or values):to(parameter.dtype)
    end
    local view = storages[key]:as_strided(shape, strides, offset)
    return is_flipped and view["::-1"] or view
  end
end

function Generator:declare()
  local parameters, makers, common = { self.length, self.step }, {}, self:pick(DTYPES)
  local length, step = self:pick({ SIDE - 1, SIDE - 2, SIDE - 3, SIDE, 5, 0 }), self.draw(4) - 2
  makers[1], makers[2] = function() return length end, function() return step end
  for i = 3, 7 do
    local ndim = self:pick({ 1, 1, 1, 2, 2, 0 })
    parameters[i] = i == 4 and ir.like(parameters[3])
      or ir.tensor(self:one_in(2) and common or self:pick(DTYPES), ndim, ndim > 0 and not self:one_in(4))
    makers[i] = self:view_maker(parameters[i])
  end
  self.scope, self.pairs = table.move(parameters, 1, #parameters, 1, {}), { tensor = { parameters[3], parameters[4] } }
  for _, type in ipairs(TYPES) do
    local variable = ir.variable(type)
    self.pairs[type] = self.pairs[type] or {}
    for _, list in ipairs({ self.scalars, self.scope, self.pairs[type] }) do
      list[#list + 1] = variable
    end
  end
  for _, variable in ipairs(self.scalars) do
    if self:one_in(2) then self.b:assign(variable, "move", self.b:load(variable.type, self:element())) end
  end
  for i, type in ipairs({ "int64", "float64" }) do
    self.stacks[i] = self.b:assign({ type = "stack", holds = type }, "stack")
    self.b:count(
      SIDE * 3,
      function(counter) self.b:emit({ op = "push", self.stacks[i], self.b:convert(type, counter) }) end
    )
  end
  return parameters, makers
end

--- Gives a program, and a function that gives fresh arguments in a list, and the tensors that hold all their elements.
return function(draw)
  local g = { draw = draw, b = builder.new(), line = 0, scalars = {}, stacks = {}, counters = {}, targets = {} }
  g.length, g.step = ir.variable("int64", "length"), ir.variable("int64", "step")
  g.total, g.checksum = ir.variable("int64", "total"), ir.variable("float64", "checksum")
  setmetatable(g, Generator)
  local parameters, makers = g:declare()
  compound.count(g, 0)
  g:scoped(g.draw(4), 3)
  for i, variable in ipairs({ g.total, g.checksum, table.unpack(g.scalars) }) do
    local final = ir.tensor(variable.type, 0)
    parameters[#parameters + 1] = final
    makers[#makers + 1] = function(storages)
      storages[i] = tn.zeros({}, { dtype = variable.type })
      return storages[i]
    end
    g.b:store(final, {}, variable)
  end
  return { name = "random", parameters = parameters, body = g.b.body }, function()
    local arguments, storages = {}, {}
    for i, make in ipairs(makers) do
      arguments[i] = make(storages)
    end
    return arguments, storages
  end
end
