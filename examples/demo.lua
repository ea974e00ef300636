-- Two ops, each written once, and what comes with them. Run it with `make demo`.
local tn = require("tenon")
local lib = tn.Library("demo")

local function swiglu(gate, up) return gate * gate:sigmoid() * up end

lib:op("swiglu(Tensor gate, Tensor up) -> Tensor", swiglu, { fuse = true })

local ops = tn.ops.demo

---@param title string
---@param value any
local function show(title, value) print(("\n%s\n  %s"):format(title, tostring(value):gsub("\n", "\n  "))) end

local gate, up = tn.tensor({ { -1.0, 0.0, 1.0 }, { 2.0, 3.0, 4.0 } }), tn.tensor({ 1.0, 10.0, 100.0 })

print("swiglu(gate, up) = gate * gate:sigmoid() * up")
show("A call, which broadcasts:", ops.swiglu(gate, up))
show("Its in-place form, on a view:", ops.swiglu_(gate:clone()[":, 1:"], 2))
show("Its out form:", ops.swiglu.out)
show("Its argument checks:", select(2, pcall(ops.swiglu, gate, "up")))
show("Its shape, without data:", tn.eval_shape(ops.swiglu, tn.empty(1 << 30, 3, { device = "meta" }), up))

local slope = tn.grad(function(row) return ops.swiglu(row, up):sum() end)
show("Its gradient, for each row, compiled:", tn.jit(tn.vmap(slope))(gate))
show("Its graph:", tn.graph(ops.swiglu, gate, up))

--- The best of several calls, in milliseconds.
---@param f function
---@param ... any
---@return number
local function time(f, ...)
  local best = math.huge
  for _ = 1, arg[1] == "quick" and 2 or 30 do
    local start = tn.clock()
    f(...)
    best = math.min(best, tn.clock() - start)
  end
  return best * 1e3
end

local large = tn.randn(1 << 22)
local apart, fused = time(swiglu, large, large), time(ops.swiglu, large, large)
show("On 4 million floats:", ("%.2f ms op by op, %.2f ms fused"):format(apart, fused))

-- An op that needs a loop is written as one. The loop is compiled, and differentiated.
local follow = tn.kernel(function(x, rate, y)
  local level = 0
  for i = 0, #x - 1 do
    level = math.max(math.abs(x:get(i)), level * (1 - rate:get()))
    y:set(i, level)
  end
end)

lib:op("envelope(Tensor x, Tensor rate) -> Tensor", function(x, rate)
  local y = x:empty_like()
  follow(x, rate, y)
  return y
end)

local signal, rate = tn.tensor({ 8.0, 0.0, -1.0, -4.0, 0.0 }), tn.tensor(0.5)
local slopes = tn.jit(tn.grad(function(x, by) return ops.envelope(x, by):sum() end, { wrt = { 1, 2 } }))

print("\nenvelope(x, rate) is a Lua loop: level = max(abs(x[i]), level * (1 - rate))")
show("A call:", ops.envelope(signal, rate))
show("Its gradients, by x and by rate:", ("%s\n%s"):format(slopes(signal, rate)))
show("For two rates at once:", tn.vmap(ops.envelope, { in_dims = { tn.none, 0 } })(signal, tn.tensor({ 0.5, 0.25 })))

local second = tn.randn(48000)
local interpreted, compiled = time(follow.plain, second, rate, second:empty_like()), time(ops.envelope, second, rate)
local report = "%.2f ms interpreted, %.2f ms compiled, %.2f ms for the gradients"
show("On a second of sound:", report:format(interpreted, compiled, time(slopes, second, rate)))
