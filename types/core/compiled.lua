---@meta
-- Compiled functions: src/bind/jit.

---@class tenon.core
---@field new_compiled fun(state: tenon.Compilation, guards: any[]): any
---@field cache_key fun(compiled: userdata, ...): table
---@field add_entry fun(compiled: userdata, bytes: string, run: any, anchors: any[], hash: integer)
---@field widen_cache_key fun(compiled: userdata, with_overlaps: boolean?, with_offsets: boolean?)
---@field invalidate_compiled fun()
---@field innermost_scopes table<thread, tenon.Scope?>
