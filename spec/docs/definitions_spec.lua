local program = require("spec.support.program")
local tn = require("tenon")

--- The definitions are Lua, so running them gives the `tn` that an editor sees.
local function described(words)
  local text, status = program.run(words)
  assert.equal(0, status, text)
  return assert(load(text, "=definitions", "t", {}))(), text
end

local function read(path)
  local file <close> = assert(io.open(path))
  return file:read("a")
end

describe("the definitions for editors", function()
  local stubs, text = described({ "--types" })

  it("have every op, with its in-place form, its doc and its keywords", function()
    for _, namespace in ipairs({ "aten", "tenon", "et_vk" }) do
      for _, name in ipairs(tn.op_names(namespace)) do
        assert.is_function(stubs.ops[namespace][name:match("[^:]*$"):gsub("^repeat$", "rep")], name)
      end
    end
    assert.is_function(stubs.ops.aten.relu_)
    assert.is_truthy(text:find(tn.describe_op("aten::softmax").doc, 1, true))
    assert.matches("@class keywords.arange\n%-%-%-@field stop%? tenon.Scalar\n", text)
  end)

  it(
    "leave room for a user's ops in the 500 KB that the language server reads",
    function() assert.is_true(#text < 480e3, #text .. " bytes") end
  )

  it("have all that is in `tn`, and nothing else", function()
    for name in pairs(stubs) do
      assert.is_not_nil(tn[name], name)
    end
    local source = read("lua/tenon/init.lua")
    for _, pattern in ipairs({ "%f[^\n]  (%a[%w_]*) = [^\n]*,%f[\n]", "\nfunction tn%.([%w_]+)" }) do
      for name in source:gmatch(pattern) do
        assert.is_truthy(stubs[name] or text:find("\n%-%-%-@field " .. name .. " "), name)
      end
    end
  end)

  it("have the options of `tn.load` and `tn.save`, and the fields of what `tn` describes", function()
    local function names_in(source, pattern)
      local names = {}
      for name in source:gmatch(pattern) do
        names[name] = true
      end
      return names
    end
    local sources = program.shell("cat lua/tenon/formats/*.lua"):lower()
    for _, verb in ipairs({ "Load", "Save" }) do
      local tables = {}
      for fields in sources:gmatch(verb:lower() .. "_options = (%b{})") do
        tables[#tables + 1] = fields
      end
      local class = text:match("@class tenon." .. verb .. "Options.-\n\n")
      assert.same(names_in(table.concat(tables), "([%w_]+) = "), names_in(class, "@field ([%w_]+)"))
    end
    local op = tn.describe_op("aten::relu")
    for name, results in pairs({ memory = { tn.memory() }, info = { tn.info() }, describe_op = { op, op.overloads[1] } }) do
      local fields = {}
      for _, result in ipairs(results) do
        for field in pairs(result) do
          fields[field] = true
        end
      end
      assert.same(fields, names_in(text:match("@return ([^\n]*)\nfunction tn." .. name .. "%("), "([%w_]+)%??:"))
    end
  end)

  it("name only methods and fields that tensors have", function()
    local x, count = tn.ones(2, 2), 0
    for name in text:match("@class tenon.Tensor.-\n\n"):gmatch("@field ([%w_]+)") do
      assert.is_not_nil(x[name], name)
      count = count + 1
    end
    assert.is_true(count > 30)
  end)

  it("take in a file's ops, whose names and docs stay text", function()
    local folder <close> = program.folder()
    local path = folder:write(
      "ops.lua",
      [[print("noise") tn.Library("mine"):op("until(Tensor x, int in, Tensor?[] ys) -> (Tensor, int)", print,
        { doc = "One.\nerror('code')" })]]
    )
    local with_mine, mine = described({ "--types", path })
    assert.is_function(with_mine.ops.mine["until"])
    assert.matches("@param in_ integer", mine, 1, true)
    assert.matches("(tenon.Tensor|tenon.None)[]", mine, 1, true)
  end)
end)
