local program = require("spec.support.program")
local prompt = require("spec.support.prompt")
local tn = require("tenon")

local function says(expected, lines) assert.same({ expected, 0 }, { prompt.pipe(lines) }) end

describe("the prompt", function()
  it("prints expressions, with no prompt or colour in a pipe, and remembers the last", function()
    says('3\n6\n1, nil, "a"\n5\nnil\n5\n', "1 + 2\n_ * 2\n1, nil, 'a'\n5;\n_ -- five\nnil\n_")
    says("2\n3\n", "x = 1; x + 1\nx = 2 1 + x\n\n-- nothing\n;\n")
    says('"for me"\n', "io.read()\nfor me\n")
    says("", "%quit\nprint('too late')")
    assert.same({ "", 0 }, { prompt.pipe("x = 1\nreturn x", {}) })
  end)

  it("replaces an op whose definition is typed again, in what was compiled too", function()
    local lines = [[
      lib = tn.Library("typed", "DEF")
      gain = lib:op("gain(Tensor x) -> Tensor", function(x) return x * 2 end, { fuse = true });
      f = tn.jit(function(x) return gain(x) + 1 end)
      f(tn.tensor(1))
      lib:op("gain(Tensor x, int k=3) -> Tensor", function(x, k) return x * k end);
      f(tn.tensor(1))
      pcall(lib.op, lib, "gain(Tensor x) -> Tensor", tn.neg, { fuze = true });
      gain(tn.tensor(1))
      lib:define("gain(Tensor x) -> Tensor") lib:impl("gain", tn.neg);
      f(tn.tensor(1))
      lib:op("gain(Tensor x) -> Tensor", tn.square);
      f(tn.tensor(3))
      lib = tn.Library("typed", "DEF") lib:op("gain(Tensor x) -> Tensor", tn.abs);
      f(tn.tensor(-4))
      (pcall(lib.op, tn.Library("aten"), "relu(Tensor self) -> Tensor", tn.neg))]]
    says("tensor(3)\ntensor(4)\ntensor(3)\ntensor(0)\ntensor(10)\ntensor(5)\nfalse\n", lines)
  end)

  it("reads on until an entry is whole", function()
    says('1\n2\n3\n"a\\nb"\n', "for i = 1, 2 do\n  print(i)\n\nend\n1 +\n2\n[[a\nb]]\n--[[\n]]\n")
    says("error: input[1]:1: 'end' expected near <eof>\n", "if x then")
    says("error: input[1]:1: unexpected symbol near '*'\n", "1 + * 2")
    says("error: input[1]:1: syntax error near 'b'\n", "a b")
  end)

  it("says how Lua spells what was typed as Python, on the line that is wrong", function()
    local cases = {
      { "x @ y", "matmul" },
      { "x ** 2", "x ^ 2" },
      { "x != 0", "a ~= b" },
      { "x += 1", "add_" },
      { "x:repeat(2)", "'rep'" },
      { "tn.tensor([1, 2])", "braces" },
      { "x[1:]", "slice" },
      { "x[:, 0]", "slice" },
      { "x[0, 1]", "several indices" },
      { "x:sum(0, keepdim=true)", "keywords" },
      { "tn.softmax?", "?softmax" },
    }
    local lines = {}
    for i, case in ipairs(cases) do
      lines[i] = case[1]
    end
    local next_hint = prompt.pipe(table.concat(lines, "\n")):gmatch("error: [^\n]*\n  hint: ([^\n]*)")
    for _, case in ipairs(cases) do
      assert.matches(case[2], next_hint(), 1, true)
    end
    says("error: input[1]:2: syntax error near 'b'\n", "f(function() y = 1\nx = '@', g({ k = 1 }); a b")
  end)

  it("keeps locals as the upvalues that they are", function()
    says("2, 2\nnil\n", "local n = 0\nlocal function up() n = n + 1 return n end\nup();\nup(), n\n_G.n")
    says("1, 2\n", "local x = 1\nfunction old() return x end\nlocal x = x + 1\nold(), x")
    says("120\n", "local function f(n) return n < 2 and 1 or n * f(n - 1) end\nf(5)")
    says("2, 1, nil\n", "local a, b, c = 1, 2\na, b = b, a\na, b, c")
    says("error: input[2]:1: attempt to assign to const variable 'k'\n5, 7\n", "local j, k <const> = 5, 7\nk = 1\nj, k")
    says("nil, nil, 3\n", "do local a = 1 end for b = 1, 2 do local a = b end local c = 3 --[[ local d ]]\na, b, c")
    says("error: input[1]:1: late\n1, nil\n", "local a = 1 error('late') local b = 2\na, b")
    says("closed\ntrue\n", "local c <close> = setmetatable({}, { __close = function() print('closed') end })\nc ~= nil")
  end)

  it("gives the values that one chunk would, for seeded programs and over 200 locals", function()
    math.randomseed(7)
    local lines, names = { "local function f() return 1 end" }, { "1" }
    for i = 1, 150 do
      local old, new = names[math.random(#names)], "v" .. math.random(40)
      local forms = {
        "local NEW = (OLD + f()) % 97",
        "local NEW, f = OLD, function() return OLD * 3 end",
        "NEW = OLD + #'local f' -- local NEW",
        "if OLD > 9 then local NEW = 0 else NEW = f() end",
        "repeat local NEW = 1 until NEW; local NEW = f() while false do end",
      }
      lines[#lines + 1] = forms[math.random(#forms)]:gsub("%u+", { NEW = new, OLD = old })
        .. " print(f(), "
        .. old
        .. ")"
      names[i + 1] = lines[#lines]:find("^if") and old or new
    end
    local code = table.concat(lines, "\n")
    says(program.run({ "-e", code }), code)
    says("300\n", "local v0 = 0\n" .. ("local v0, w = v0 + 1\n"):rep(300):gsub("()w", "w%1") .. "v0")
  end)

  it("shows tables readably, and within bounds", function()
    says(
      '{ 1, { a = "\\x1B\\n" }, [1.5] = true, ["end"] = <int64[2, 1]> }\n',
      "{ 1, { a = '\\27\\n' }, [1.5] = true, ['end'] = tn.tensor({ { 1 }, { 2 } }) }"
    )
    says("{ t = <cycle> }\n", "t = {} t.t = t t")
    says("{ { { { { { ... } } } } } }\n", "t = {} for _ = 1, 1e5 do t = { t } end t")
    says("<a table whose __tostring failed: no>\n", "setmetatable({}, { __tostring = function() error('no', 0) end })")
    says("{}\n", "setmetatable({}, { __index = error, __len = error, __pairs = error })")
    for _, huge in ipairs({
      "t = {} for i = 1, 3e5 do t[i] = i end t",
      "t = {} for i = 1, 3e5 do t['k' .. i] = i end t",
      "t = {} for _ = 1, 9 do t = { t, t, t, t, t, t, t, t, t } end t",
      "('x'):rep(1e7)",
      "setmetatable({}, { __tostring = function() return ('x'):rep(1e7) end })",
    }) do
      local output = prompt.pipe(huge)
      assert.is_true(#output < 70000 and output:find("...", 1, true) ~= nil, huge)
    end
  end)

  it("shows only the user's frames in an error", function()
    says(
      "error: input[1]:1: aten::reshape: the 2 elements of [2] do not fill the shape [3]\n"
        .. "  input[1]:1: in function 'bend'\n  input[2]:1\n",
      "function bend(x) return x:reshape(3) + 1 end\nbend(tn.ones(2))"
    )
    assert.matches("^error: input%[1%]:1: tn.jit needs a function", (prompt.pipe("tn.jit(1)")))
  end)

  it("describes ops, functions and values", function()
    local about = prompt.pipe("?softplus")
    assert.matches("^aten::softplus%(Tensor self.*smooth ReLU.*Variants: softplus_, softplus.out\n$", about)
    for _, topic in ipairs({ "tn.softplus", "aten::softplus", "tn.ones(1):softplus", " tn.ops.aten.softplus" }) do
      says(about, "?" .. topic)
    end
    assert.matches("^aten::add.out%([^\n]*\n\n", (prompt.pipe("?add.out")))
    assert.matches("^function tn.grad%(f, options%)\n.*gradient", (prompt.pipe("?grad")))
    assert.matches("^function tn.memory%(%)\n.*bytes.*live: integer", (prompt.pipe("?tn.memory")))
    assert.matches("\nOptions:\n  bins +integer +10 by default.\n  width ", (prompt.pipe("?hist")))
    assert.matches("^Tensor:size\n%(size%(dim: integer%)", (prompt.pipe("?tn.ones(1):size")))
    says("function f(a, ...)\nMine.\nDefined at input[1]:3.\n", "do\n-- Mine.\nfunction f(a, ...) end end\n?f")
    says("a tensor, float32[3, 2], of 24 B, with strides [1, 3]\n", "?tn.ones(2, 3).T")
    says("error: there is no variable, function or op 'sofmax'; did you mean 'softmax'?\n", "?sofmax")
  end)

  it("shows the source of every bundled op", function()
    local names = tn.op_names()
    local output = prompt.pipe("??" .. table.concat(names, "\nprint('@@')\n??") .. "\nprint('@@')")
    local count = 0
    for text in output:gmatch("(.-)@@\n") do
      count = count + 1
      assert.matches("^%-%- ops/[%w_/]+%.lua:%d+\n.*%(", text, names[count])
    end
    assert.equal(#names, count)
    assert.matches('^[^\n]*\nactivation%("softplus%(.*log1p', (prompt.pipe("??softplus")))
    assert.matches('^[^\n]*\nanalytic%("sin", [^\n]*\n\n[^\n]*primitive in C.\n$', (prompt.pipe("??sin")))
    assert.matches("%-d convolution", (prompt.pipe("??conv2d"))) -- whose name is computed
  end)

  it("shows the source of ops from files and from the prompt, and of overrides", function()
    local folder <close> = program.folder()
    local op = "-- Doubles.\nlib:op('twice(Tensor x) -> Tensor', function(x)\n  return x * 2\nend)\n"
    local path = folder:write("ops.lua", "local lib = tn.Library('mine')\n" .. op .. "local unrelated = 1\n")
    says(("loaded %s\n-- %s:2\n%s"):format(path, path, op), ("%%reload %s\n??twice"):format(path))
    local typed = op:match("\n(.*)\n")
    says("-- input[2]:1\n" .. typed .. ";\n", "lib = tn.Library('mine')\n" .. typed .. ";\n??mine::twice")
    local override = "tn.Library('aten', 'IMPL'):impl('sin', function(x) return x end);"
    assert.matches("trigonometry.lua.*input%[1%]:1\ntn.Library", (prompt.pipe(override .. "\n??sin")))
  end)

  it(
    "lists variables, with shapes and bytes",
    function()
      says(
        "model  global  table with 2 tensors  4.02 kB\nn      const   3\nx      local   float32[10, 100]      4 kB\n",
        "local x, n <const> = tn.ones(10, 100), 3\nmodel = { x, x, { tn.ones(5) } }\n%vars"
      )
    end
  )

  it("times, profiles and plans code that uses locals", function()
    local setup = "local x, n = tn.ones(4, 4), 0\n"
    local timed = prompt.pipe(setup .. "%time n = n + 1\nn > 2")
    assert.matches("^[%d.]+ %a+ per call %([%d.]+ %a+ to [%d.]+ %a+ over %d rounds of %d+.*\ntrue\n$", timed)
    assert.matches("aten::sin +2 ", (prompt.pipe(setup .. "%profile for _ = 1, 2 do\nx:sin()\nend")))
    local planned = prompt.pipe(setup .. "%graph (x:mm(x):relu() * x):sigmoid()\n%graph x:add_(1)\nx:sum()")
    assert.matches("plan: 2 steps.*1  fused%(matmul, relu%).*2  fused%(mul, sigmoid%).*\ntensor%(16%.%)\n$", planned)
  end)

  it("says what is wrong with a command", function()
    says("error: there is no command %tim; did you mean '%time'?\n", "%tim 1")
    says("error: %time needs some code, as in: %time x + 1\n", "%time")
    says("error: name a file: none has been loaded yet\n", "%reload")
    says("error: cannot load spec: it is not a regular file\n", "%watch spec")
    says("error: '(' is not a Lua pattern\n", "%ops (")
  end)

  it("has every command in its help and in the manual", function()
    local file <close> = assert(io.open("docs/repl.md"))
    local manual, count = file:read("a"), 0
    for command in prompt.pipe("help"):gmatch("\n(%%%a+)") do
      assert.is_truthy(manual:find("| `" .. command, 1, true), command)
      count = count + 1
    end
    assert.equal(select(2, manual:gsub("| `%%", "")), count)
  end)

  it("prints what the manual's sessions show", function()
    local file <close> = assert(io.open("docs/repl.md"))
    local typed, shown = {}, {}
    for block in file:read("a"):gmatch("```text\n(tenon> .-)```") do
      for line in block:gmatch("(.-\n)") do
        local input = line:match("^tenon> (.*)") or line:match("^  %.%.%.> (.*)")
        table.insert(input and typed or shown, input or line)
      end
    end
    assert.is_true(#typed > 0)
    says(table.concat(shown), table.concat(typed))
  end)
end)

describe("tenon --ops", function()
  it("lists every op, or those that match", function()
    assert.equal(#tn.op_names(), select(2, program.run({ "--ops" }):gsub("\n", "")))
    assert.matches(
      "^aten::softmax +[^\n]*\naten::softmin +[^\n]*\naten::softplus +A smooth ReLU[^\n]*\n$",
      (program.run({ "--ops", "^soft[mp]" }))
    )
    assert.same({ "tenon: no op matches 'nope'\n", 1 }, { program.run({ "--ops", "nope" }) })
  end)
end)
