-- Writes docs/ops.md from the registry.
-- usage: build/tenon tools/op_reference.lua > docs/ops.md
local tn = require("tenon")

print([[
# Op reference

`make docs` writes this page from the registry, which `tn.describe_op(op)` reads. An op of `aten` is also `tn.name` and
`x:name`. Each overload is listed with the [variants](writing-ops.md#variants) that it has.]])

local namespace
for _, name in ipairs(tn.op_names()) do
  if name:match("^[^:]*") ~= namespace then
    namespace = name:match("^[^:]*")
    print("\n## " .. namespace)
  end
  local description = tn.describe_op(name)
  if description.doc then
    local aliases = description.aliases[1] and " It is also `" .. table.concat(description.aliases, "` and `") .. "`."
      or ""
    print(("\n**`%s`**: %s%s\n"):format(name:match("[^:]*$"), description.doc, aliases))
    for _, overload in ipairs(description.overloads) do
      local variants = #overload.variants > 0 and " (`" .. table.concat(overload.variants, "`, `") .. "`)" or ""
      print(("- `%s`%s"):format(overload.schema:gsub("^[%w_]+::", ""), variants))
    end
  end
end
