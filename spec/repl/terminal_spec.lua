local program = require("spec.support.program")
local prompt = require("spec.support.prompt")

local UP, CONTROL_C, CONTROL_R, KILL_LINE = "\27[A", "\3", "\18", "\21"

local function pasted(text) return "\27[200~" .. text:gsub("\n", "\r") .. "\27[201~" end

local function scaling(factor)
  return ("tn.Library('mine', 'DEF'):op('scale(Tensor x) -> Tensor', function(x) return x * %s end)"):format(factor)
end

describe("the prompt at a terminal", function()
  it("opens when there is no script, edits UTF-8 in any locale, and leaves the terminal as it was", function()
    local session <close> = prompt.start({ prefix = "LC_ALL=C" })
    assert.matches("^Tenon %d.*%%help", session.greeting)
    assert.is_false(session.terminal:is_cooked())
    assert.equal('"aé", 3', session:enter("'aé語\127', #'a\255é'"))
    assert.equal("", session:enter("x = tn.arange(3)"))
    assert.equal("tensor([0, 1, 2])", session:enter("x"))
    assert.equal("tensor(3)", session:enter(":sum()"))
    assert.equal("tensor(6)", session:enter("* 2"))
    assert.equal(0, session:finish())
    assert.is_true(session.terminal:is_cooked())
  end)

  it("completes variables, fields, methods, ops, overloads, keywords, commands and files", function()
    local folder <close> = program.folder()
    folder:write("my ops.lua", "print('ran')")
    folder:write("values.csv", "5")
    local session <close> = prompt.start({})
    session:enter("local weights = tn.ones(2, 2) model = { layers = { { bias = 7 } } }")
    for keys, result in pairs({
      ["mod\t.la\t[1].b\t"] = "7",
      ["wei\t.nd\t"] = "2",
      ["weights:nume\t()"] = "4",
      ["weights:clone():hardswish_\t().ndim"] = "2",
      ["tn.value_and\t ~= nil"] = "true",
      ["tostring(tn.ops.et\t.grid_priors_\t)"] = '"et_vk::grid_priors_out"',
      ["tn.ops.aten.add.Te\t == tn.add.Tensor"] = "true",
      ["weights:sum(0, { keep\ttrue }).shape"] = "{ 1, 2 }",
      ["tn.ones({ 2 }, { dt\t'int8' }).dtype"] = '"int8"',
      ["\t('a'):len() + #string.upp\t('a')"] = "2",
      ["tn.load('" .. folder.path .. "/v\t):item()"] = "5.0",
      ["%rel\t" .. folder.path .. "/m\t"] = "ran\nloaded " .. folder.path .. "/my ops.lua",
    }) do
      assert.equal(result, session:enter(keys), keys)
    end
    assert.matches("^aten::softplus", session:enter("?softpl\t"))
    session:type("tn.log_s\t")
    session:expect("log_sigmoid +log_softmax\ntenon> tn.log_s")
    assert.equal("1", session:enter(KILL_LINE .. "1"))
  end)

  it("runs none of the user's functions to complete", function()
    local session <close> = prompt.start({})
    session:enter("calls = 0 function count() calls = calls + 1 return {} end")
    session:enter("trap = setmetatable({}, { __index = count, __pairs = count, __len = count, __eq = count })")
    assert.equal("0", session:enter("trap.\t\21trap.a.\t\21trap:a({\t\21count().a.\t\21trap[1]:\t\21calls"))
  end)

  it("takes several lines as one entry, and drops them on Ctrl-C", function()
    local session <close> = prompt.start({})
    session:type("local function twice(n)\r")
    session:expect("  %.%.%.> ")
    session:type("\treturn 2 * n\r")
    session:expect("  %.%.%.> ")
    session:enter("end")
    session:type("twice = {\r")
    session:expect("  %.%.%.> ")
    session:type("nil")
    session:expect("nil")
    session:type(CONTROL_C)
    session:await_prompt()
    assert.equal("42", session:enter("twice(21)"))
  end)

  it("takes a pasted block whole, with its tabs, blank lines and continued lines", function()
    local session <close> = prompt.start({})
    session:type(pasted("local total = tn.arange(4)\n\t:sum()\n\n\t+ 1\nlocal text = 'ta\tb'\ntotal, text\n") .. "\r")
    session:expect('\ntensor%(7%), "ta\\tb"\n')
    session:await_prompt()
    assert.equal("tensor(7)", session:enter("total"))
  end)

  it("keeps its history from run to run, private and shared by two prompts, and searches it", function()
    local folder <close> = program.folder()
    local words = { prefix = "env -u TENON_HISTORY XDG_STATE_HOME=" .. folder.path .. "/state" }
    local first <close> = prompt.start(words)
    local second <close> = prompt.start(words)
    first:enter("'needle\\n' .. 1")
    second:enter("'hay'")
    first:type("(function()\rreturn 6 * 7 end)()\r")
    first:expect("42\n")
    first:await_prompt()
    assert.same({ 0, 0 }, { first:finish(), second:finish() })
    assert.equal("600\n", (program.shell("stat -c %a " .. folder.path .. "/state/tenon/history")))

    local third <close> = prompt.start(words)
    third:type(UP .. "\r")
    third:expect("\n42\n")
    third:await_prompt()
    third:type(CONTROL_R .. "need\r")
    third:expect('"needle\\n1"\n')
    third:await_prompt()
    third:type(CONTROL_R .. "hay\r")
    third:expect('"hay"\n')
  end)

  it("bounds the history file without forgetting the latest entries, and warns once if it cannot write", function()
    local folder <close> = program.folder()
    local words = { prefix = "TENON_HISTORY=" .. folder:write("history", ("'filler'\n"):rep(40000)) }
    local first <close> = prompt.start(words)
    first:enter("'before'")
    first:enter("'after'")
    assert.equal("'after'\n", folder:read("history"))
    local second <close> = prompt.start(words)
    assert.equal('"before"', second:enter(UP .. UP))
    local third <close> = prompt.start({ prefix = "TENON_HISTORY=" .. folder.path })
    assert.matches("^warning: the history will not be saved: .*\n1$", third:enter("1"))
    assert.equal("2", third:enter("2"))
  end)

  for what, work in pairs({
    ["a loop"] = "while true do end",
    ["a loop under pcall"] = "while true do pcall(function() while true do end end) end",
    ["a coroutine"] = "coroutine.wrap(function() while true do end end)()",
    ["a kernel"] = "local sum = tn.ones(1):expand(1 << 46):sum()",
    ["a compiled loop"] = "tn.kernel(function() while true do end end)()",
    ["a wait for input"] = "while true do io.read() end",
  }) do
    it("stops " .. what .. " on Ctrl-C, and keeps every variable", function()
      local session <close> = prompt.start({})
      session:enter("local earlier = tn.ones(1):expand(2):sum()")
      for round = 1, 2 do
        session:type(("local mine = %d global = 5 print('work' .. 'ing') %s\r"):format(round, work))
        session:expect("working\n")
        session:await_work(what == "a wait for input")
        session:type(CONTROL_C)
        local message = session:expect("error: input%[%d%]:1: [^\n]*interrupted\n")
        assert.equal(what == "a kernel", message:find("aten::sum: interrupted") ~= nil)
        session:await_prompt()
        assert.equal(("tensor(2.), %d, 5"):format(round), session:enter("earlier, mine, global"))
      end
      assert.equal(0, session:finish())
    end)
  end

  it("opens after a script that Ctrl-C has stopped, with its globals", function()
    local folder <close> = program.folder()
    local session <close> =
      prompt.start({ "-i", folder:write("slow.lua", "kept = 3 print('working') while true do end"), is_busy = true })
    session:expect("working\n")
    session:type(CONTROL_C)
    session:expect("slow.lua:1: interrupted\n")
    session:await_prompt()
    assert.equal("3", session:enter("kept"))
  end)

  it("reloads the script that it began with, all or nothing, and watches it", function()
    local folder <close> = program.folder()
    local path = folder:write("ops.lua", scaling(2))
    local session <close> = prompt.start({ "-i", path })
    session:enter("local scale = tn.ops.mine.scale")
    folder:write("ops.lua", scaling(3))
    assert.equal("tensor(2)", session:enter("scale(tn.tensor(1))"))
    assert.equal("loaded " .. path, session:enter("%reload"))
    folder:write("ops.lua", scaling(4) .. " error('broken')")
    assert.matches("ops.lua:1: broken", session:enter("%watch " .. folder.path .. "/./ops.lua"))
    assert.equal("tensor(3)", session:enter("scale(tn.tensor(1))"))

    session:type("scale(tn.te")
    session:expect("tn.te")
    os.rename(folder:write("new.lua", scaling(5)), path)
    session:expect("loaded .*ops.lua\ntenon> scale%(tn.te")
    assert.equal("tensor(5)", session:enter("nsor(1))"))
    session:enter("%unwatch")
    folder:write("ops.lua", scaling(6))
    assert.equal("tensor(5)", session:enter("scale(tn.tensor(1))"))
  end)

  it("uses colour, but not with NO_COLOR, and no escapes at all on a dumb terminal", function()
    local function output(prefix)
      local session <close> = prompt.start({ prefix = prefix })
      assert.equal("1", session:enter("1"))
      assert.matches("^error: ", session:enter("nothing()"))
      assert.equal(0, session:finish())
      return session.raw
    end
    assert.matches("\27%[[%d;]+mtenon>.*\27%[36m1.*\27%[[%d;]+merror:", output(""))
    assert.is_nil(output("NO_COLOR=1"):find("\27%[[%d;]*m"))
    assert.is_nil(output("TERM=dumb"):find("\27"))
  end)

  it("says so and reads plainly where libedit will not load #unemulated", function()
    local folder <close> = program.folder()
    folder:write("libedit.so.2", "")
    folder:write("libedit.so.0", "")
    local session <close> = prompt.start({ prefix = "LD_LIBRARY_PATH=" .. folder.path })
    assert.matches("\nNo line editing[^\n]*libedit2[^\n]*\ntenon> ", session.greeting)
    session:type("half a line" .. CONTROL_C)
    session:expect("\ntenon> ")
    assert.equal("2", session:enter("1 + 1"))
    assert.equal(0, session:finish())
  end)
end)

describe("a host's prompt", function()
  local function host(arguments) return { "-e", ("require('prompt_host')(%s)"):format(arguments) } end

  it("works on the host's VM, and gives back its signals, locale and terminal", function()
    local session <close> = prompt.start(host("false"))
    assert.equal("synth> ", session.greeting)
    assert.equal("", session:enter("gai\t = gain * 21"))
    assert.matches("cannot be opened from inside a call", session:enter("print(1)"))
    session:type("%quit\r")
    session:expect("gain is 42, and the host is as it was\n")
    assert.equal(0, session:wait())
    assert.is_true(session.terminal:is_cooked())
  end)

  it("gives each entry the whole time limit, and can free memory that is full", function()
    local output = prompt.pipe(
      "while true do end\nhoard = {} for i = 1, 1e9 do hoard = { hoard, ('x'):rep(1000) } end\nhoard = nil\ngain = 3\n",
      host("true, 2, 8 << 20")
    )
    assert.matches("^error: input%[1%]:1: the time limit was reached\nerror: [^\n]*memory\ngain is 3", output)
  end)

  it("has locals and help in a sandbox, and no files", function()
    local folder <close> = program.folder()
    local path = folder:write("secret.lua", "return 'secret'")
    local lines = {
      "local n = 1",
      "n + 1, debug, io, _PROMPT",
      "??relu",
      "%reload " .. path,
      "%watch " .. path,
      ("??load('return 1', '@%s')"):format(path),
    }
    local output = prompt.pipe(table.concat(lines, "\n"), host("true"))
    assert.matches('^2, nil, nil, nil\n%-%- ops/aten/.*"relu%(', output)
    assert.matches(("error: the sandbox allows no files\n"):rep(2) .. "error: cannot show the source", output)
    local session <close> = prompt.start(host("true"))
    assert.equal("error: the sandbox allows no files", session:enter("%reload " .. folder.path .. "/s\t"))
    assert.is_nil(session.raw:find("secret"))
  end)
end)
