-- Ranges on a device.
local support = require("tenon.devices.support")

local parallel = support.parallel

local count_up = support.kernel(function(y, start, step)
  for i in parallel(#y) do
    y:set(i, start + i * step)
  end
end)

local function as_number(value) return value == true and 1 or value or 0 end

local forms = {}

function forms.iota(result, _, _, _, start, step)
  support.refuse_complex(result)
  start, step = as_number(start), as_number(step)
  if math.type(start + step) == "float" then
    start, step = start * 1.0, step * 1.0
  end
  -- A kernel refuses an integer that does not fit, where a cast wraps it.
  local is_cast = math.type(start) == "integer" and not result:is_floating_point()
  support.fill_densely(
    result,
    is_cast and "int64" or result.dtype,
    function(dense) count_up(support.aten.view(dense, { -1 }), start, step) end
  )
end

return forms
