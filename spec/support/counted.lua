-- Gives `tn.jit(f)`, and a function that tells how many graphs have been compiled for it.
local tn = require("tenon")

return function(f)
  local count = 0
  local backend = {
    compile = function(_, graph)
      count = count + 1
      return tn.backend("cpu"):compile(graph)
    end,
  }
  return tn.jit(f, { backend = backend }), function() return count end
end
