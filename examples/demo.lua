-- One op, written once, and what comes with it. Run it with `make demo`.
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
---@param x tenon.Tensor
---@return number
local function time(f, x)
  local best = math.huge
  for _ = 1, arg[1] == "quick" and 2 or 30 do
    local start = tn.clock()
    f(x, x)
    best = math.min(best, tn.clock() - start)
  end
  return best * 1e3
end

local large = tn.randn(1 << 22)
show("On 4 million floats:", ("%.2f ms op by op, %.2f ms fused"):format(time(swiglu, large), time(ops.swiglu, large)))
