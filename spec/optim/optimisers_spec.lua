-- The wanted weights are PyTorch 2.16's, after three steps in float64 on the loss of `gradient`.
local counted = require("spec.support.counted")
local expect = require("spec.support.expect")
local tn = require("tenon")

local function doubles(values) return tn.tensor(values, { dtype = "float64" }) end

local function new_params() return { w = doubles({ 0.5, -1.5 }), heads = { { b = doubles(2) } } } end

local function joined(params) return tn.cat({ params.w, params.heads[1].b:view(1) }) end

local gradient = tn.grad(function(params) return (params.w * params.heads[1].b):sin():sum() end)

local RECIPES = {
  { "sgd", {}, { 0.49674573901167, -1.4940710349716, 1.9947427282925 } },
  { "sgd", { lr = 0.1, maximize = true, weight_decay = 0.2 }, { 0.65865593979234, -1.9156839249576, 2.3231426147284 } },
  { "sgd", { lr = 0.1, momentum = 0.8, dampening = 0.25 }, { -0.062874565467099, -0.82838747124921, 1.3835222655648 } },
  {
    "sgd",
    { lr = 0.1, momentum = 0.8, nesterov = true, weight_decay = 0.1 },
    { -0.44550771554202, -0.80551475062874, 1.2823396836718 },
  },
  { "adamw", {}, { 0.49698471139356, -1.4969551291964, 1.9969400995791 } },
  {
    "adamw",
    { lr = 0.2, betas = { 0.7, 0.8 }, eps = 0.01, weight_decay = 0.3, maximize = true },
    { 0.8185304973733, -1.807011501349, 2.2185992850137 },
  },
  {
    "adamw",
    { lr = 0.4, betas = { 0.5, 0.25 }, amsgrad = true },
    { -0.64866871933433, -0.87084417860935, 1.3776124545001 },
  },
}

describe("an optimiser", function()
  it("gives PyTorch's results, plain, compiled, and resumed from a copy of its state", function()
    for _, recipe in ipairs(RECIPES) do
      local method, options, wanted = table.unpack(recipe)
      local function step(optimiser) optimiser:step(gradient(optimiser.params)) end
      for _, run in ipairs({ step, tn.jit(step) }) do
        local first = tn.optim[method](new_params(), options)
        run(first)
        run(first)
        local copy = tn.tree.unflatten(tn.tree.map(tn.clone, tn.tree.flatten({ first.params, first.state })))
        local resumed = tn.optim[method](copy[1], options)
        resumed.state = copy[2]
        for _, optimiser in ipairs({ first, resumed }) do
          run(optimiser)
          expect.close(joined(optimiser.params), wanted, 1e-12)
        end
      end
    end
  end)

  it("follows a new rate or state in a compiled step, and compiles nothing again for a tensor's value", function()
    local w, rate = tn.tensor(0.0), tn.tensor(1.0)
    local optimiser = tn.optim.sgd(w, { lr = rate, momentum = 0.5 })
    local step, compilations = counted(function() optimiser:step(tn.tensor(1.0)) end)
    step()
    rate:fill_(2)
    step()
    optimiser.state = tn.tree.map(tn.zeros_like, optimiser.state)
    step()
    assert.same({ -1 - 3 - 2, 1 }, { w:item(), optimiser.state.step:item() })
    assert.is_true(compilations() <= 2)
    optimiser.options.lr = 4
    step()
    expect.equal(w, -12)
  end)

  it("takes a tensor that is there twice as one parameter", function()
    local tied, single = doubles({ 1 }), doubles({ 1 })
    tn.optim.adamw({ tied, tied }, { eps = 1 }):step({ doubles({ 1 }), doubles({ 2 }) })
    tn.optim.adamw(single, { eps = 1 }):step(doubles({ 3 }))
    expect.equal(tied, single)
  end)

  it("takes the parts of a complex number as two parameters", function()
    local parts, slopes = doubles({ { 1, -2 } }), doubles({ { 0.5, 3 } })
    local complex = tn.view_as_complex(parts:clone())
    tn.optim.adamw(complex, { eps = 1 }):step(tn.view_as_complex(slopes))
    tn.optim.adamw(parts, { eps = 1 }):step(slopes)
    expect.close(tn.view_as_real(complex), parts, 1e-15)
  end)

  it("names a bad option", function()
    local function refuses(method, options, ...)
      expect.raises(function() tn.optim[method](new_params(), options) end, ...)
    end
    refuses("sgd", { rate = 1 }, "'rate'", "lr, maximize")
    refuses("sgd", { lr = -1 }, "'lr'")
    refuses("sgd", { momentum = true }, "'momentum'", "number")
    refuses("sgd", { nesterov = true, momentum = 0.5, dampening = 0.5 }, "nesterov")
    refuses("adamw", { betas = { 0.9, 1 } }, "betas")
    expect.raises(function() tn.optim.sgd({ count = tn.tensor(1) }) end, "'count'", "int64")
  end)

  it("changes nothing if the gradients or the state do not fit", function()
    local params = new_params()
    local optimiser, right = tn.optim.adamw(params), gradient(params)
    local function refuses(gradients, ...)
      expect.raises(function() optimiser:step(gradients) end, ...)
    end
    refuses({ heads = right.heads }, "'w'", "no gradient")
    refuses({ heads = right.heads, w = doubles({ 1 }) }, "'w'", "[2]", "[1]")
    refuses({ heads = right.heads, w = right.w, v = right.w }, "'v'")
    expect.raises(function() optimiser.step(right) end, "colon")
    optimiser.state.exp_avg.w = nil
    refuses(right, "'w'", "exp_avg")
    optimiser.lr = 1
    refuses(right, "'lr'", "optimiser.options")
    expect.equal(joined(params), joined(new_params()))
    expect.equal(optimiser.state.step, 0)
  end)
end)

describe("an unknown name", function()
  it("suggests the nearest, or else lists them all", function()
    expect.raises(function() return tn.optim.Adam end, "tn.optim.Adam", "did you mean 'adamw'")
    expect.raises(function() return tn.tree.leaves end, "tn.tree.leaves", "flatten, map, unflatten")
  end)
end)

describe("clip_grad_norm", function()
  it("scales down only what is too long, even where the squares overflow", function()
    for _, clip in ipairs({ tn.optim.clip_grad_norm, tn.jit(tn.optim.clip_grad_norm) }) do
      local gradients = { tn.tensor({ 3.0 }), rest = { tn.tensor(-4.0) } }
      expect.equal(clip(gradients, 10), 5)
      expect.equal(gradients[1], 3)
      expect.equal(clip(gradients, 1), 5)
      expect.close(tn.cat({ gradients[1], gradients.rest[1]:view(1) }), { 0.6, -0.8 })
      local huge = { tn.tensor({ 3e30, 4e30 }), tn.full({ 4 }, 6e4, { dtype = "float16" }) }
      expect.close(clip(huge, 1), 5e30)
      expect.close(huge[1], { 0.6, 0.8 })
    end
  end)
end)
