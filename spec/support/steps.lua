-- Gives the names of the steps that a warm call of a compiled function runs, with "fused" for any fused pass.
local tn = require("tenon")

return function(compiled, ...)
  local names = {}
  compiled(...)
  for i, event in ipairs(tn.profile(compiled, ...).events) do
    names[i] = event.name:gsub("^fused.*", "fused"):gsub("^%a+::", "")
  end
  return table.concat(names, " ")
end
