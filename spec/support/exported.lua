-- The exported programs that tools/export_samples.py has written, and changed copies of them.
local internal = require("spec.support.internal")
local samples = require("spec.support.file_samples")
local tn = require("tenon")

local Input, json, zip = internal("tenon.formats.input"), internal("dkjson"), internal("tenon.formats.zip")

local exported = { json = json, PROGRAM = "models/model.json", WEIGHTS = "data/weights/model_weights_config.json" }

function exported.path(name) return ("spec/formats/exported/%s.pt2"):format(name) end

function exported.load(name, options) return tn.load(exported.path(name), options) end

--- The arguments by name that a network was checked on, and PyTorch's result.
function exported.answer(name)
  local arguments = tn.load((exported.path(name):gsub("pt2$", "safetensors")))
  local result = arguments.result
  arguments.result = nil
  return arguments, result
end

--- The bytes of each member, by its name within the archive's folder.
function exported.members(name)
  local input <close> = Input.open(exported.path(name), error)
  local members = {}
  for _, member in ipairs(zip.members(input)) do
    members[member.name:match("/(.*)")] = input:text_at(member.data_start, member.size, member.name)
  end
  return members
end

--- The bytes of an archive of these members. It has no checksums.
function exported.archive(members)
  local list = {}
  for name, content in pairs(members) do
    list[#list + 1] = { "model/" .. name, content, checksum = 0 }
  end
  table.sort(list, function(a, b) return a[1] < b[1] end)
  return samples.zip(table.unpack(list))
end

--- Writes a copy of a sample that `change(program, weights, members)` has edited, and gives its path.
function exported.edited(folder, name, change)
  local members = exported.members(name)
  for _, document in ipairs({ exported.PROGRAM, exported.WEIGHTS }) do
    members[document] = json.decode(members[document])
  end
  change(members[exported.PROGRAM], members[exported.WEIGHTS].config, members)
  for member, content in pairs(members) do
    if type(content) == "table" then members[member] = json.encode(content) end
  end
  return folder:write(name .. ".pt2", exported.archive(members))
end

return exported
