---@meta

---@class tenon.core
---@field type_code fun(value: any): integer
---@field max_kernel_size integer
