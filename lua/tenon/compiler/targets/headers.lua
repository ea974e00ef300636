-- The headers of src/kernels that generated code shares with the engine's own loops.

--- Gives a header's text, with that of each header of Tenon's which it includes.
---@param path string As in an `#include`.
---@return string
local function text_of(path) return (require("src." .. path:gsub("/", ".")):gsub('#include "(.-)"', text_of)) end

return text_of
