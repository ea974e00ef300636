local sandbox = require("spec.support.sandbox")

local MEGABYTE = 1 << 20

local function fails(vm, wanted, source, seconds, bytes)
  local status, message = vm:run(source, seconds, bytes)
  assert.equal(wanted, status, ("%s\n%s"):format(source, message))
  return message
end

local function is_refused(vm, source, text)
  local message = fails(vm, "error", source)
  assert.is_truthy(message:find(text or "sandbox", 1, true), message)
end

describe("the sandbox", function()
  it("has just these globals", function()
    local vm <close> = sandbox.open(true)
    local names = sandbox.succeeds(
      vm,
      [[local names = {}
        for name in pairs(_G) do names[#names + 1] = name end
        for name in pairs(os) do names[#names + 1] = "os." .. name end
        table.sort(names)
        assert(require("tenon") == tn and string.dump == nil and ("").dump == nil)
        return table.concat(names, " ")]]
    )
    assert.equal(
      "_G _VERSION assert coroutine error getmetatable ipairs load math next os os.clock os.date os.difftime os.time "
        .. "pairs pcall print rawequal rawget rawlen rawset require select setmetatable string table tn tonumber "
        .. "tostring type utf8 warn xpcall",
      names
    )
  end)

  it("refuses modules, files, plug-ins and the native backend, by any way in", function()
    local vm <close> = sandbox.open(true)
    for _, name in ipairs({ "io", "os", "debug", "tenon.core", "tenon\\0" }) do
      is_refused(vm, ("require('%s')"):format(name))
    end
    is_refused(vm, "tn.save('refused.safetensors', { x = tn.ones(1) })")
    for _, forget in ipairs({ "", "tn.load, tn.save, tn.load_library = nil; " }) do
      is_refused(vm, forget .. "tn.load('absent.safetensors')")
      fails(vm, "error", forget .. "tn.save('refused.safetensors', { x = tn.ones(1) })")
      assert.is_nil(io.open("refused.safetensors"))
      is_refused(vm, forget .. "tn.load_library('build/absent.so')")
    end
    is_refused(vm, "tn.jit(function(x) return x:sin() + 1 end, { backend = 'native' })(tn.ones(3))")
    sandbox.succeeds(vm, sandbox.WORK)
  end)

  it("loads only text, and never as the engine's", function()
    local vm <close> = sandbox.open(true)
    local bytecode = string.dump(function() end)
    for _, mode in ipairs({ "nil", "'b'", "'bt'" }) do
      is_refused(vm, ("assert(load(%q, 'x', %s))"):format(bytecode, mode), "binary chunk")
    end
    is_refused(vm, "\27Lua", "binary chunk")
    -- An error is placed at the innermost frame that is not the engine's.
    is_refused(vm, "load('tn.ones(2):view(3)', '@tenon:forged')()", "tenon:forged:1:")
  end)

  it("runs no finalizer of a script's", function()
    local vm <close> = sandbox.open(true)
    is_refused(vm, "setmetatable({}, { __gc = print })")
    is_refused(vm, "setmetatable({}, { __gc = false })")
    is_refused(
      vm,
      [[local model = setmetatable({ w = tn.ones(1) }, {})
        getmetatable(model).__gc = function() finalized = true end
        tn.grad(function(m) return m.w:sum() end)(model)]]
    )
    vm:used()
    sandbox.succeeds(vm, "assert(not finalized)")
  end)

  it("hides the metatable of strings and of every userdata", function()
    local vm <close> = sandbox.open(true)
    sandbox.succeeds(
      vm,
      [[local x = tn.ones(1)
        for _, value in ipairs({ "", x, tn.add, tn.none, tn.cnumber(1, 2), tn.Generator(1), tn.to_dlpack(x), tn.jit(tn.sin) }) do
          assert(type(getmetatable(value)) == "string", tostring(value))
        end]]
    )
  end)

  it("keeps the engine's libraries from scripts", function()
    local vm <close> = sandbox.open(true)
    sandbox.succeeds(
      vm,
      [[local concat, wrap = table.concat, coroutine.wrap
        for _, library in ipairs({ string, table, math, utf8, coroutine }) do
          for name in pairs(library) do library[name] = nil end
        end
        table.concat, coroutine.wrap, ipairs, pairs, setmetatable = concat, wrap]]
    )
    sandbox.succeeds(vm, sandbox.WORK)
  end)

  it("keeps to the host's threads", function()
    local vm <close> = sandbox.open(true, 2)
    sandbox.succeeds(vm, "tn.set_num_threads(1) tn.set_num_threads(2)")
    is_refused(vm, "tn.set_num_threads(3)", "from 1 to 2")
  end)

  it("shows nothing of the host's memory in a tensor that was never written", function()
    local vm <close> = sandbox.open(true)
    for length = 1, 3000, 7 do
      local _ = ("S"):rep(length)
    end
    collectgarbage()
    sandbox.succeeds(
      vm,
      [[local kept = {}
        for length = 8, 3000, 4 do
          kept[length] = tn.empty(length, { dtype = "uint8" })
          assert(kept[length]:tobytes() == ("\0"):rep(length), length)
        end]]
    )
  end)

  it("bounds the C stack and the strings of one call", function()
    local vm <close> = sandbox.open(true)
    is_refused(
      vm,
      [[local last = coroutine.create(print)
        for _ = 1, 20000 do
          local previous = last
          last = coroutine.create(function()
            local _ <close> = setmetatable({}, { __close = function() assert(coroutine.close(previous)) end })
            coroutine.yield()
          end)
          coroutine.resume(last)
        end
        assert(coroutine.close(last))]]
    )
    is_refused(vm, "local function f() string.gsub('a', 'a', f) end f()", "stack overflow")
    is_refused(vm, "local function f() coroutine.wrap(f)() end f()", "stack overflow")
    local many = "local s, t = (' '):rep(1 << 20) .. '1', {} for i = 1, 1e5 do t[i] = s end "
    is_refused(vm, many .. "math.max(table.unpack(t))")
    is_refused(vm, many .. "string.char(table.unpack(t))")
    is_refused(vm, many .. "string.format(('%.1s'):rep(1e5), table.unpack(t))")
    sandbox.succeeds(vm, "assert((''):rep(math.maxinteger) == '')")
  end)
end)

--- Places in which to reach a limit, by calling `exceed`.
local PLACES = {
  "exceed()",
  "coroutine.wrap(exceed)()",
  "local _ <close> = setmetatable({}, { __close = exceed })",
  "tn.grad(function(x) exceed() return x end)(tn.tensor(1.0))",
  "tn.jit(tn.vmap(function(x) local _ <close> = tn.metadata({ a = 'b' }) exceed() end))(tn.ones(2))",
  "tn.Library('limited'):op('f(Tensor x) -> Tensor', exceed) tn.ops.limited.f(tn.ones(1))",
  "tn.profile(exceed)",
  "table.sort({ 1, 2, 3 }, exceed)",
  "string.gsub('a', 'a', exceed)",
}

--- Attempts to go on once `exceed` has been stopped.
local EVASIONS = {
  "while true do pcall(exceed) end",
  "while true do xpcall(exceed, spin) end",
  "while true do coroutine.resume(coroutine.create(exceed)) end",
  "while true do load(exceed) end",
  "local function f() pcall(exceed) return f() end f()",
  "local _ <close> = setmetatable({}, { __close = spin }) exceed()",
  "coroutine.wrap(function() local _ <close> = setmetatable({}, { __close = spin }) exceed() end)()",
  [[dead = coroutine.create(function() local _ <close> = setmetatable({}, { __close = spin }) exceed() end)
    coroutine.resume(dead) spin()]],
  "while true do pcall(tn.grad(exceed), tn.ones(1)) end",
}

--- Work that Lua's hook does not see.
local HANGS = {
  "('a'):rep(40):find(('a?'):rep(40) .. ('a'):rep(40) .. 'b')",
  "('a'):rep(1e4):match('.-.-.-.-b')",
  "('a'):rep(1e4):gmatch('.*.*.*.*b')()",
  "('('):rep(1e6):gsub('%b()', '')",
  "('a'):rep(1e6):find('(.*)%1b')",
  "('a'):rep(1e6):find('[' .. ('b'):rep(1e6) .. ']')",
  "('a'):rep(1e6):gsub('', ('%0'):rep(1e6))",
  "table.move({}, 1, 1 << 60, 2)",
  "table.insert(setmetatable({}, { __len = function() return 1 << 60 end }), 1, 0)",
  "table.remove(setmetatable({}, { __len = function() return 1 << 60 end }), 1)",
  "table.concat(setmetatable({}, { __index = table.concat }), '', 1, 1 << 60)",
  "table.sort(setmetatable({}, { __len = function() return 1 << 30 end, __index = rawlen, __newindex = rawequal }))",
  "table.sort(setmetatable({}, { __len = function() return 1 << 30 end, __newindex = rawequal }), rawequal)",
  "table.sort(setmetatable({}, { __len = function() return 1 << 30 end, __newindex = rawequal }), function() end)",
  [[local slow = setmetatable({}, { __index = table.concat })
    for i = 1, 1e5 do slow[i] = "" end
    table.unpack(slow, -5e5, 0)]],
  "local t = {} setmetatable(t, { __call = t })()",
  "load(os.time)",
  "load('return ' .. ('a or '):rep(1e6) .. 'a')",
  "local function f(n) for _ = 1, n > 0 and 3 or 0 do coroutine.wrap(f)(n - 1) end end f(40)",
  "tn.ones(1):expand(1 << 38):sum()",
  "tn.kernel(function(n) for _ = 1, n do tn.scratch('int8', 1 << 20):set(0, 1) end end)(1 << 60)",
}

local SPIN = "local function spin() while true do end end "

describe("a sandbox's limit", function()
  local ways = {
    ["timed out"] = { "local exceed = spin ", 0.02 },
    ["cancelled"] = { "local function exceed() print() spin() end " },
  }
  for status, way in pairs(ways) do
    it("ends a call as " .. status .. " wherever it is, and whatever it does about it", function()
      for _, scripts in ipairs({ PLACES, EVASIONS }) do
        for _, script in ipairs(scripts) do
          local vm <close> = sandbox.open(true)
          fails(vm, status, SPIN .. way[1] .. script, way[2])
          sandbox.succeeds(vm, "if dead then coroutine.close(dead) end " .. sandbox.WORK)
        end
      end
    end)
  end

  it("lets no coroutine go on once one that it ran has been stopped", function()
    local suspended = [[local function exceed() print() spin() end
      local closing = coroutine.create(function()
        local _ <close> = setmetatable({}, { __close = exceed })
        coroutine.yield()
      end)
      coroutine.resume(closing) ]]
    for _, attempt in ipairs({
      "coroutine.resume(coroutine.create(exceed))",
      "pcall(coroutine.wrap(exceed))",
      "coroutine.close(closing)",
    }) do
      for _, place in ipairs({ "%s went_on = true", "coroutine.wrap(function() %s went_on = true end)()" }) do
        local vm <close> = sandbox.open(true)
        fails(vm, "cancelled", SPIN .. suspended .. place:format(attempt))
        sandbox.succeeds(vm, "assert(not went_on)")
      end
    end
  end)

  it("stops work that is spread over coroutines too short to meet the hook", function()
    local vm <close> = sandbox.open(true)
    local script = [[local DEPTH, tree = 10, {}
      local function branch(i)
        coroutine.yield()
        if i == 1 then print() end
        resumed = (resumed or 0) + 1
        if tree[2 * i] then tree[2 * i]() tree[2 * i + 1]() end
      end
      for i = 1, (1 << DEPTH) - 1 do
        tree[i] = coroutine.wrap(branch)
        tree[i](i)
      end
      tree[1]()]]
    fails(vm, "cancelled", script)
    sandbox.succeeds(vm, "assert(resumed <= 10, resumed)")
  end)

  it("names the stop where that took the form of refusing memory", function()
    local vm <close> = sandbox.open(true)
    local message = fails(vm, "cancelled", "local s = ('s'):rep(1e6) print() return s .. s", nil, 64 * MEGABYTE)
    assert.matches("interrupted", message)
  end)

  it("of time stops the library's own loops", function()
    local vm <close> = sandbox.open(true)
    for _, script in ipairs(HANGS) do
      fails(vm, "timed out", script, 0.03, 256 * MEGABYTE)
    end
    sandbox.succeeds(vm, sandbox.WORK)
  end)

  it("of time stops work that a script has left for the engine to do under a shield", function()
    local vm <close> = sandbox.open(true)
    local script = [[local lib = tn.Library("endless")
      lib.undo = setmetatable({}, { __len = function() table.move({}, 1, 1 << 60, 2) end })
      lib:close()]]
    fails(vm, "timed out", script, 0.02)
    sandbox.succeeds(vm, sandbox.WORK)
  end)

  for kind, growth in pairs({ tables = "{ kept }", strings = "('x'):rep(1e4)", tensors = "tn.ones(10000)" }) do
    it("of memory refuses endless " .. kind .. " wherever they are made", function()
      local exceed = ("local function exceed() local kept = {} while true do kept[#kept + 1] = %s end end "):format(
        growth
      )
      for _, script in ipairs(PLACES) do
        local vm <close> = sandbox.open(true)
        fails(vm, "no memory", exceed .. script, nil, 6 * MEGABYTE)
        assert.equal("ok", vm:run(sandbox.WORK, nil, 6 * MEGABYTE))
      end
    end)
  end

  it("of memory covers a kernel's scratch, and what its gradient keeps", function()
    for _, script in ipairs({
      "tn.kernel(function(n) tn.scratch('int8', n):set(0, 1) end)(1 << 30)",
      [[local spin = tn.kernel(function(y) while y:get() < 1e7 do y:set(y:get() + 1 + 1 / y:get()) end end)
        tn.grad(function(x) local y = x:clone() spin(y) return y end)(tn.tensor(1.0):double())]],
    }) do
      local vm <close> = sandbox.open(true)
      fails(vm, "no memory", script, nil, 24 * MEGABYTE)
      assert.equal("ok", vm:run(sandbox.WORK, nil, 24 * MEGABYTE))
    end
  end)

  it("of memory may fall anywhere in a first run", function()
    local refusals = 0
    for room = 0, 3 * MEGABYTE, 40009 do
      local vm <close> = sandbox.open(true)
      local status, message = vm:run(sandbox.WORK, nil, vm:used() + room)
      if status ~= "ok" then
        assert.equal("no memory", status, message)
        refusals = refusals + 1
      end
      assert.same({ "ok" }, { vm:run(sandbox.WORK) }, room)
    end
    assert.is_true(refusals > 10)
  end)
end)
