-- Fused passes as packed loops, against eager ops.
local expect = require("spec.support.expect")
local internal = require("spec.support.internal")
local tn = require("tenon")
local builder, ir = internal("tenon.compiler.ir.builder"), internal("tenon.compiler.ir")
local core, cpu = internal("tenon.core"), internal("tenon.compiler.targets.cpu")

local HAS_PACKED_MACHINE_CODE = tn.info().isa:find("^avx") ~= nil
local TARGETS = { "native", HAS_PACKED_MACHINE_CODE and "machine" or nil }
local inf = math.huge
local EDGES =
  { 0, -0.0, 1, -1, 0.5, 2.5, -1.5, 0.625, 88.8, -87.5, -103.9, 1e-40, 1e-20, 65520, 3e38, inf, -inf, 0 / 0 }

--- Every pair of edges, and then numbers of all sizes.
local function samples(is_second)
  local edges, count = tn.tensor(EDGES), 2001
  local pairs = is_second and edges:unsqueeze(1):expand(#EDGES, #EDGES) or edges:expand(#EDGES, #EDGES)
  return tn.cat({ pairs:reshape(-1), tn.randn(count) * (tn.randn(count) * 3):exp() })
end

--- Which NaN comes of two is the C compiler's choice in an eager op, so all count as one.
local function check_bits(got, wanted, what)
  assert.same({ wanted.dtype, wanted.shape }, { got.dtype, got.shape }, what)
  local function bytes(x) return (x:is_floating_point() and tn.where(x:isnan(), 7, x) or x):tobytes() end
  assert(bytes(got) == bytes(wanted), what .. " differs")
end

local function check_fused(f, backend, ...)
  local got, wanted = { tn.jit(f, { backend = backend })(...) }, { f(...) }
  for i = 1, #wanted do
    check_bits(got[i], wanted[i], ("result %d on %s %s"):format(i, wanted[i].dtype, table.concat(wanted[i].shape, "x")))
  end
end

--- A packed loop over the first of some tensors, whose body `fill(b, i, ...)` gives.
local function compile(target, tensors, fill)
  local b, parameters = builder.new(), {}
  for i, tensor in ipairs(tensors) do
    parameters[i] = ir.tensor(tensor.dtype, 1, true)
  end
  local loop = b:count(b:size(parameters[1], 0), function(i) fill(b, i, table.unpack(parameters)) end)
  loop.parallel, loop.packed = true, true
  return cpu.compile({ name = "packed", parameters = parameters, body = b.body }, target)
end

describe("a packed loop", function()
  before_each(function() tn.manual_seed(4) end)

  for _, target in ipairs(TARGETS) do
    it("gives the bits of each eager op as " .. target .. " code", function()
      local x, y = samples(), samples(true)
      local inputs = { float32 = { x, y, y:flip(0), x:flip(0) }, bool = { x:gt(0), y:gt(0) } }
      for type, sources in pairs(inputs) do
        local names, tensors = {}, { table.unpack(sources) }
        for name, has_form in pairs(core.packed_forms()[type]) do
          names[#names + 1] = has_form and name or nil
        end
        local function fill(b, i, ...)
          for k, name in ipairs(names) do
            local op, statement = core.elementwise_ops()[name], { op = "elementwise", name = name }
            for place = 1, op.inputs do
              statement[place] = b:load(name == "where" and place == 1 and "bool" or type, select(place, ...), { i })
            end
            local result = b:define(op.promotion == "compare" and "bool" or type, statement)
            b:store(select(#sources + k, ...), { i }, result)
          end
        end
        local function results_of(kernel)
          for k = 1, #names do
            tensors[#sources + k] = tn.empty(#x)
          end
          kernel = compile(kernel, tensors, fill)
          kernel(table.unpack(tensors))
          return { table.unpack(tensors, #sources + 1) }, kernel:is_packed()
        end
        -- The portable form calls the eager loops.
        local wanted, got, is_packed = results_of("portable"), results_of(target)
        assert.is_true(is_packed and #names > 7)
        for k, name in ipairs(names) do
          check_bits(got[k], wanted[k], name)
        end
      end
    end)

    it("touches no element past its end as " .. target .. " code", function()
      local dtypes = { "float32", "float16", "bfloat16", "bool" }
      local function tensors(count)
        local views, wholes = {}, {}
        for k = 1, 2 * #dtypes do
          wholes[k] = (k <= #dtypes and tn.arange(150) * 1.37 - 2.74 or tn.ones(150)):to(dtypes[(k - 1) % #dtypes + 1])
          views[k] = wholes[k]:narrow(0, 1, count)
        end
        return views, wholes
      end
      local kernel = compile(target, tensors(1), function(b, i, ...)
        for k = 1, #dtypes do
          b:store(select(#dtypes + k, ...), { i }, b:load("float32", select(k % #dtypes + 1, ...), { i }))
        end
      end)
      assert.is_true(kernel:is_packed())
      for count = 0, 149 do
        local views, wholes = tensors(count)
        local wanted_views, wanted = tensors(count)
        kernel(table.unpack(views))
        for k = 1, #dtypes do
          wanted_views[#dtypes + k]:copy_(wanted_views[k % #dtypes + 1])
          check_bits(wholes[#dtypes + k], wanted[#dtypes + k], dtypes[k])
        end
      end
    end)

    it("checks its count against every tensor as " .. target .. " code", function()
      local x, y = tn.ones(40), tn.zeros(39)
      local kernel = compile(
        target,
        { x, y },
        function(b, i, from, to) b:store(to, { i }, b:load("float32", from, { i })) end
      )
      expect.raises(function() kernel(x, y) end, "index 39 is out of range")
    end)
  end

  it("is an ordinary loop if its body needs that", function()
    local y = tn.zeros(20)
    local kernel = compile("machine", { y }, function(b, i, to) b:store(to, { i }, i) end)
    kernel(y)
    assert.same({ false, 190 }, { kernel:is_packed(), y:sum():item() })
  end)
end)

describe("a fused pass", function()
  before_each(function() tn.manual_seed(5) end)

  it("is compiled where there is machine code, in parts around an op that has no packed form", function()
    local module, are_packed = internal("tenon.compiler.targets.cpu"), {}
    local plain = module.compile
    finally(function() module.compile = plain end)
    function module.compile(...)
      local kernel = plain(...)
      are_packed[#are_packed + 1] = kernel:is_packed()
      return kernel
    end
    local fused = tn.jit(function(x) return ((x:erf() * x):floor():atan():exp2() - x):ceil() end)
    fused(tn.randn(100))
    fused(tn.randn(7, 300))
    assert.same(HAS_PACKED_MACHINE_CODE and { true, true } or {}, are_packed)
  end)

  it("rounds each step of a narrow float, and takes and gives masks", function()
    for _, dtype in ipairs({ "float32", "float16", "bfloat16" }) do
      local function f(x, y, mask)
        local z = tn.where(mask & x:lt(y), x * y + 0.3, x:sigmoid() / y)
        return z, z:ge(x) ~ mask, z:float():tanh() * mask
      end
      check_fused(f, "cpu", samples():to(dtype), samples(true):to(dtype), samples():flip(0):gt(0))
    end
  end)

  it("gives the bits of eager ops on random graphs, for any layout", function()
    local function pick(list) return list[math.random(#list)] end
    local steps = {
      function(x, y) return x * y + x end,
      function(x, y) return x - y * 0.3 end,
      function(x, y) return x / y end,
      function(x, y) return tn.where(x:gt(y), x, y:exp()) end,
      function(x) return x:tanh() end,
      function(x) return x:sin() end,
      function(x) return x:abs():amax(-1, true) end,
      function(x) return x:bfloat16():float() end,
      function(x) return (x:double() * 1.1):half() end,
    }
    for seed = 1, (tonumber(os.getenv("TENON_KERNEL_SEEDS")) or 100) // 2 do
      math.randomseed(seed)
      local rows, columns, nodes = pick({ 1, 3, 40 }), pick({ 5, 16, 33, 130, 1000 }), {}
      local x = tn.randn(rows, 2 * columns):to(pick({ "float32", "float32", "float16", "bfloat16" }))
      local inputs = { tn.randn(rows, columns), x:narrow(1, 1, columns), tn.randn(columns), tn.randn(rows, 1) }
      table.move({ x[":, ::2"], x[":, 1::2"], tn.randn(columns, rows):t(), tn.randn({}) }, 1, 4, 5, inputs)
      for last = #inputs, #inputs + math.random(20) do
        nodes[#nodes + 1] = { pick(steps), math.random(last - 2, last), math.random(last) }
      end
      local other = math.random(#inputs + 1, #inputs + #nodes)
      local function f(...)
        local values = { ... }
        for _, node in ipairs(nodes) do
          values[#values + 1] = node[1](values[node[2]], values[node[3]])
        end
        return values[#values], values[other]
      end
      local agrees, fault = pcall(check_fused, f, "cpu", table.unpack(inputs))
      assert(agrees, ("seed %d: %s"):format(seed, fault))
    end
  end)

  it("keeps more values than there are registers", function()
    local function f(x)
      local terms, sum = { x }, 0
      for i = 2, 14 do
        terms[i] = (terms[i - 1] * (1 / i)):tanh()
      end
      for i = #terms, 1, -1 do
        sum = sum * terms[i] + i
      end
      return sum
    end
    check_fused(f, "cpu", samples())
  end)

  -- Small whole numbers have the same sum in any order.
  for _, backend in ipairs({ "cpu", "native" }) do
    it("reduces rows of any length on the " .. backend .. " backend", function()
      local function f(x, weight)
        local shifted = x - x:amax(-1, true)
        local total, least = (shifted * weight):sum(-1, true), x:amin(-1, true)
        return (shifted / total):exp() + least:sin(), total:sigmoid(), x:sign():prod(-1) * 2
      end
      for _, length in ipairs({ 2, 8, 15, 16, 17, 63, 64, 100, 2047, 2048, 2200, 9000 }) do
        local x = tn.randint(1, 9, { 5, length + 3 }):float():narrow(1, 2, length)
        x:set(1, length - 1, 0 / 0)
        x:set(2, 0, -inf)
        check_fused(f, backend, x, tn.randint(1, 5, { length }):float())
      end
    end)
  end

  it("keeps the error of a long sum small", function()
    local sums = tn.jit(function(x) return (x * x):sum(-1) end)(tn.full({ 2, 1 << 16 }, 0.1))
    assert.near(1, sums:get(1) / ((tn.tensor(0.1) * 0.1):item() * (1 << 16)), 1e-6)
  end)

  it("keeps inputs that are constant along rows in registers, for rows of any length and layout", function()
    local function f(x, scale, shift, by_row) return (x * scale + shift):sin() - by_row, scale:exp() * x end
    for _, backend in ipairs({ "cpu", "native" }) do
      for _, shape in ipairs({ { 2, 3, 4, 8 }, { 3, 5, 7, 45 }, { 1, 2, 3, 30001 } }) do
        local x, scale, shift = tn.randn(shape), tn.randn(shape[2], 1, 1), tn.randn(shape[1], 1, 1, 1)
        for _, given in ipairs({ x, x:half(), x["..., ::-1"], x:contiguous({ memory_format = "channels_last" }) }) do
          check_fused(f, backend, given, scale, shift, tn.randn(1, 1))
          check_fused(f, backend, given, scale, shift, tn.randn(shape[3], 1))
        end
      end
    end
  end)

  it("computes a quick value again after a reduction, unless its inputs may have been replaced", function()
    local function f(x, y, replaces)
      local doubled = x * 2
      local top = doubled:amax(-1, true)
      if replaces then x:copy_(y + top) end
      y:copy_(doubled - top)
    end
    for _, replaces in ipairs({ false, true }) do
      local x, y = tn.randn(9, 300), tn.randn(9, 300)
      local wanted_x, wanted_y = x:clone(), y:clone()
      f(wanted_x, wanted_y, replaces)
      tn.jit(f)(x, y, replaces)
      check_bits(x, wanted_x, "x")
      check_bits(y, wanted_y, "y")
    end
  end)

  it("may write over its inputs", function()
    local function f(x, y)
      local before = x * 2
      x:mul_(y):sub_(x:amax(-1, true))
      y:copy_(before + x * y)
    end
    local x, y = tn.randn(9, 300), tn.randn(9, 300)
    local wanted_x, wanted_y = x:clone(), y:clone()
    f(wanted_x, wanted_y)
    tn.jit(f)(x, y)
    check_bits(x, wanted_x, "x")
    check_bits(y, wanted_y, "y")
  end)
end)
