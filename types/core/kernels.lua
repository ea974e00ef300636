---@meta
-- Compiled kernels, in src/bind/jit.

---@alias tenon.KernelTarget "portable"|"machine"|"native"

---@class tenon.CompiledKernel
---@field writes fun(self: tenon.CompiledKernel, parameter: integer): boolean
---@field target fun(self: tenon.CompiledKernel): tenon.KernelTarget
---@field is_packed fun(self: tenon.CompiledKernel): boolean
---@overload fun(...: any)

---@class tenon.KernelNumbers
---@field opcodes table<string, integer>
---@field elementwise table<string, integer>
---@field dtypes table<string, integer>
---@field scalar integer
---@field constant integer
---@field tensor integer
---@field stack integer
---@field parallel integer
---@field shares_sums integer
---@field packed integer
---@field none integer

---@class tenon.core
---@field compile_kernel fun(encoded: string, target: tenon.KernelTarget): tenon.CompiledKernel
---@field verify_kernel fun(encoded: string)
---@field kernel_numbers fun(): tenon.KernelNumbers
---@field has_packed_loops fun(target: tenon.KernelTarget): boolean
---@field packed_forms fun(): table<string, table<string, boolean>>
---@field kernel_source fun(kernel: tenon.CompiledKernel): string
---@field load_kernel fun(kernel: tenon.CompiledKernel, path: string): boolean?, string?
