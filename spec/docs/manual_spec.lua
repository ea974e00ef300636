local program = require("spec.support.program")
local tn = require("tenon")

local function read(path)
  local file <close> = assert(io.open(path))
  return file:read("a")
end

local function words_of(text) return (text:gsub("%s+", " "):gsub("^ ", ""):gsub(" $", "")) end

local function anchors_of(page)
  local anchors = {}
  for heading in read(page):gmatch("\n#+ ([^\n]*)") do
    anchors[heading:lower():gsub("[^%w_ -]", ""):gsub(" ", "-")] = true
  end
  return anchors
end

describe("the manual", function()
  for page in program.shell("ls README.md docs/*.md"):gmatch("%S+") do
    local blocks = {}
    for block in read(page):gmatch("```lua\n(.-)```") do
      blocks[#blocks + 1] = block
    end

    it("prints what " .. page .. " says, and links to what exists", function()
      local code, promised = table.concat(blocks), {}
      for line in code:gmatch("%-%-> ([^\n]*)") do
        promised[#promised + 1] = line
      end
      local output, status = program.run({ "-e", "\n" .. code })
      assert.equal(0, status, output)
      assert.equal(words_of(table.concat(promised, " ")), words_of(output))
      for link, anchor in read(page):gsub("`[^`]*`", ""):gmatch("%]%(([%w_./-]*)#?([%w_-]*)%)") do
        local target = link == "" and page or page:gsub("[^/]*$", link, 1)
        assert(io.open(target, "r")):close()
        assert.is_true(anchor == "" or anchors_of(target)[anchor], target .. "#" .. anchor)
      end
    end)
  end

  it(
    "has the op reference that `make docs` would write",
    function() assert.is_true(read("docs/ops.md") == program.run({ "tools/op_reference.lua" }), "run `make docs`") end
  )

  it("has a line for every bundled op, but hand-written in-place forms", function()
    for _, namespace in ipairs({ "aten", "tenon", "et_vk" }) do
      for _, name in ipairs(tn.op_names(namespace)) do
        assert.is_truthy(tn.describe_op(name).doc or name:find("_$") and tn.describe_op(name:sub(1, -2)).doc, name)
      end
    end
  end)
end)
