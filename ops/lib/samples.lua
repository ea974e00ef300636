-- Arguments for the ops' `examples`. Values are float64, so that finite differences can check gradients.
local core = require("tenon.core")
local support = require("ops.lib.support")

local samples = {}

local state = { drawn = 0 }

--- Values spread over [low, high]. No two are close, which keeps checks away from ties.
---@param low number
---@param high number
---@param ... integer The shape.
---@return tenon.Tensor
function samples.between(low, high, ...)
  local golden_ratio, values = (math.sqrt(5) - 1) / 2, {}
  for i = 1, support.product({ ... }) do
    values[i] = low + (high - low) * ((state.drawn + i) * golden_ratio % 1)
  end
  state.drawn = state.drawn + #values
  return core.tensor(values, "float64"):view({ ... })
end

---@param ... integer
---@return tenon.Tensor
function samples.real(...) return samples.between(-2, 2, ...) end

---@param ... integer
---@return tenon.Tensor
function samples.positive(...) return samples.between(0.5, 2.5, ...) end

---@param ... integer
---@return tenon.Tensor
function samples.complex(...) return samples.real(...):complex(samples.real(...):flip({ -1 })) end

--- int64 values from 0 up to but not including `stop`.
---@param stop integer
---@param ... integer
---@return tenon.Tensor
function samples.integers(stop, ...) return samples.between(0, stop, ...):long() end

---@param ... integer
---@return tenon.Tensor
function samples.mask(...) return samples.real(...):gt(0) end

--- Gives an `examples` function for one call: a tensor of `shape` from `make`, then the other arguments.
---@param make fun(...: integer): tenon.Tensor
---@param shape integer[]
---@param ... any
---@return fun(): any[][]
function samples.call(make, shape, ...)
  local rest = table.pack(...)
  return function() return { table.pack(make(table.unpack(shape)), table.unpack(rest, 1, rest.n)) } end
end

---@return any[][]
function samples.unary() return { { samples.real(2, 3) } } end

---@return any[][]
function samples.unary_complex() return { { samples.real(2, 3) }, { samples.complex(3) } } end

---@return any[][]
function samples.binary() return { { samples.real(2, 3), samples.positive(3) } } end

---@return any[][]
function samples.binary_complex()
  return { { samples.real(2, 3), samples.positive(3) }, { samples.complex(3), samples.complex(2, 1) } }
end

---@return any[][]
function samples.with_scalar() return { { samples.real(2, 3), 1.25 } } end

--- Starts the values again, so that an op's examples do not depend on which were made before.
function samples.restart() state.drawn = 0 end

return samples
