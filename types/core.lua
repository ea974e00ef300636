---@meta tenon.core
-- What the binding gives the engine's Lua modules, for the type checker. src/bind describes each function.

---@class tenon.Tensor
---@field shape integer[]
---@field dtype string
---@field ndim integer
---@field device string
---@field [any] any Its methods, and its elements by index.
---@operator len: integer
---@operator unm: tenon.Tensor
---@operator bnot: tenon.Tensor
---@operator add(any): tenon.Tensor
---@operator sub(any): tenon.Tensor
---@operator mul(any): tenon.Tensor
---@operator div(any): tenon.Tensor
---@operator idiv(any): tenon.Tensor
---@operator mod(any): tenon.Tensor
---@operator pow(any): tenon.Tensor
---@operator band(any): tenon.Tensor
---@operator bor(any): tenon.Tensor

---@class tenon.Generator
---@field manual_seed fun(self, seed: integer): tenon.Generator
---@field get_state fun(self): integer[]
---@field set_state fun(self, state: integer[]): tenon.Generator

---@class tenon.DtypeTraits
---@field name string
---@field kind "bool"|"integer"|"float"|"complex"
---@field size integer
---@field signed boolean
---@field compute string
---@field real string

---@class tenon.core
---@field dtypes table<string, tenon.DtypeTraits>
---@field hooks table<string, function>
---@field methods table<string, any>
---@field default_generator tenon.Generator
---@field [string] any
local core = {}

return core
