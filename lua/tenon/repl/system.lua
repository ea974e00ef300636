-- What the prompt needs from the system, and in place of the debug library. src/repl/system.c fills this table.
-- The functions that take a path raise in a sandbox.

---@class tenon.ReplSystem
---@field is_typed boolean Standard input is a terminal.
---@field is_shown boolean Standard output is one.
---@field has_color boolean
---@field is_sandboxed boolean
---@field write fun(text: string)
---@field width fun(): integer
---@field raw_metatable fun(value: any): table?
---@field share_upvalue fun(f: function, name: string, owner: function) Makes f's upvalue of that name the owner's first.
---@field locate fun(f: any): string?, integer, integer, string[] A Lua function's chunk name, lines and parameters.
---@field bundled_text fun(path: string): string?
---@field seconds_left fun(): number Until the time limit.
---@field stop_watching fun() Lets the rest of this entry run without the hook, if the VM's scripts usually do.
---@field library_name fun(path: string): string What `tenon_load_file` would load it under.
---@field file_stamp fun(path: string): string?, string? Changes whenever the file does. Else nil and the reason.
---@field list_folder fun(path: string): table<string, boolean> The names of folders end in a slash.
local system = {}

return system
