-- Seeded random programs, with broadcasts, views, mutation, mixed dtypes and reductions.
local tn = require("tenon")

local programs = {}

local function pick(list) return list[math.random(#list)] end
local function any_dim(x) return math.random(x.ndim) - 1 end

-- Each gets the tensors to work on, and gives a function of them and a text that says what it does.
local SMOOTH = {
  function()
    local name = pick({ "sin", "tanh", "sigmoid", "neg", "clone" })
    return function(x) return x[name](x) end, name
  end,
  function()
    local name = pick({ "add", "sub", "mul" })
    return function(x, y) return x[name](x, y) end, name
  end,
  function()
    local k = pick({ 2, 0.5, -3 })
    return function(x, y) return x * k + y * x end, "x * " .. k .. " + y * x"
  end,
  function(x)
    local dim, keep = any_dim(x), math.random(3) > 1
    return function(t) return t:sum(dim, keep) / t:size(dim) end, ("mean(%d, %s)"):format(dim, keep)
  end,
  function()
    return function(x) return x:softmax(-1) end, "softmax"
  end,
  function()
    return function(x) return x - x:mean(-1, true) end, "centre"
  end,
  function(x)
    local a, b = any_dim(x), any_dim(x)
    return function(t) return t:transpose(a, b) end, ("transpose(%d, %d)"):format(a, b)
  end,
  function(x)
    local dim, start, step = any_dim(x), pick({ tn.none, 1 }), pick({ 1, 1, 2, -1 })
    return function(t) return t:slice(dim, step > 0 and start or nil, nil, step) end,
      ("slice(%d, %s, %d)"):format(dim, start, step)
  end,
  function(x)
    local dim = any_dim(x)
    return function(t) return t:select(dim, -1) end, "select " .. dim
  end,
  function(x)
    local dim = any_dim(x)
    return function(t) return t:narrow(dim, 0, 1):expand(t.shape) end, "expand " .. dim
  end,
  function()
    return function(x) return x:flatten():clone():view(x.shape) end, "reshape"
  end,
  function()
    return function(x) return x:unfold(-1, 2, 1):sum(-1) end, "unfold"
  end,
  function(x)
    local name, dim = pick({ "cat", "stack" }), any_dim(x)
    return function(a, b) return tn[name]({ a * 2, b }, dim) end, name .. " " .. dim
  end,
  function()
    return function(x, y) return (x:matmul(y.mT) / x:size(-1) + 1):tanh() end, "matmul"
  end,
  function()
    local name = pick({ "add_", "mul_", "copy_" })
    return function(x, y) return x[name](x, y) end, name
  end,
  function(x)
    local dim = any_dim(x)
    return function(a, b) return a:select(dim, 0):sub_(b:sum() / b:numel()) end, "select(" .. dim .. "):sub_"
  end,
  function()
    return function(x)
      x["..., 1:"] = x["..., :-1"]
      return x
    end, "shift"
  end,
  function()
    return function(x) return x["::-1"]:index_add_(0, tn.tensor({ 0 }), x[":1"]:sin()) end, "view:index_add_"
  end,
  function()
    return function(x) return x:index_add_(0, tn.tensor({ 0, 0 }), x[":2"] * 0.5) end, "index_add_"
  end,
}

local ROUGH = {
  function()
    local dtype = pick({ "float32", "float64", "int32", "int8", "bool" })
    return function(x) return x:to(dtype, { copy = true }) end, "to " .. dtype
  end,
  function()
    return function(x) return (x:half() * 3 + 1):float() end, "through float16"
  end,
  function()
    return function(x, y) return tn.where(x:gt(y), x, y * 2) end, "where"
  end,
  function()
    return function(x) return x - x:amax(-1, true) end, "amax"
  end,
  function()
    return function(x) return (x * 4):long() // 3 % 5 end, "integer division"
  end,
  function()
    return function(x) return x:relu() end, "relu"
  end,
  function()
    return function(x) return x:fill_(1) end, "fill_"
  end,
}

local MAX_ELEMENTS = 200000

local function copies_of(tensors)
  local copies = {}
  for i, x in ipairs(tensors) do
    copies[i] = x:clone()
  end
  return copies
end

local function run_steps(steps, inputs)
  local pool = table.move(inputs, 1, #inputs, 1, {})
  for _, step in ipairs(steps) do
    pool[#pool + 1] = step.apply(pool[step.first], pool[step.second])
  end
  return pool
end

--- Gives `run(inputs)`, which may write to them and gives a list of results, then inputs for it, then a text.
--- `options.is_smooth` keeps to float64 and differentiable ops. Rough steps, which would magnify a rounding difference,
--- never follow one whose sums may be taken in another order.
function programs.random(seed, options)
  math.randomseed(seed)
  tn.manual_seed(seed)
  local shape = pick(options.shapes)
  local inputs = {}
  for i, own in ipairs({ shape, shape, { shape[#shape] } }) do
    inputs[i] = tn.randn(own, { dtype = options.is_smooth and "float64" or pick({ "float32", "float32", "float64" }) })
  end
  local steps, texts, pool, is_blurred = {}, {}, copies_of(inputs), false
  while #steps < options.length do
    local is_rough = not options.is_smooth and not is_blurred and math.random(3) == 1
    local step = { first = math.random(math.max(#pool - 4, 1), #pool), second = math.random(#pool) }
    local x, y = pool[step.first], pool[step.second]
    if x.ndim > 0 and x.ndim < 5 and x:numel() > 0 then
      local text
      step.apply, text = pick(is_rough and ROUGH or SMOOTH)(x, y)
      local is_valid, result = pcall(tn.eval_shape, step.apply, x, y)
      if is_valid and result:numel() > 0 and result:numel() <= MAX_ELEMENTS then
        steps[#steps + 1], pool[#pool + 1] = step, step.apply(x, y)
        texts[#steps] = ("%d = %s of %d, %d"):format(#pool, text, step.first, step.second)
        is_blurred = is_blurred
          or text:find("mean")
          or text:find("ax$")
          or text:find("centre")
          or text:find("matmul")
          or text:find("sub_")
      end
    elseif math.random(50) == 1 then
      step.first, step.apply = 1, function(t) return t + 1 end
      steps[#steps + 1], pool[#pool + 1] = step, pool[1] + 1
      texts[#steps] = #pool .. " = 1 + 1"
    end
  end
  local kept = { #pool, #pool - 1, math.random(#pool), math.random(#pool) }
  local function run(given)
    local all, results = run_steps(steps, given), {}
    for i, place in ipairs(kept) do
      results[i] = all[place]
    end
    return results
  end
  return run, inputs, ("seed %d, shape %s:\n%s"):format(seed, table.concat(shape, "x"), table.concat(texts, "\n"))
end

programs.copies_of = copies_of

return programs
