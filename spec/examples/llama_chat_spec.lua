local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tiny = require("spec.support.tiny_llama")
local tn = require("tenon")

local Chat = require("llama.chat")
local Generator = require("llama.generator")
local Model = require("llama.model")
local sampling = require("llama.sampling")
local template = require("llama.template")
local Tokenizer = require("llama.tokenizer")

local function bytes(text) return { text:byte(1, -1) } end

local function decoded(tokenizer, ids)
  local parts = {}
  for i, id in ipairs(ids) do
    parts[i] = tokenizer:bytes_of(id)
  end
  return table.concat(parts)
end

describe("the Llama tokenizer", function()
  local function tokenizer_with(changes)
    local folder <close> = program.folder()
    return Tokenizer.load(tiny.write_tokenizer(folder, changes))
  end
  local tokenizer = tokenizer_with()

  it("merges the earliest pairs first, and only within words", function()
    assert.same({ tiny.HELLO, tiny.SPACE_W, tiny.E_ACUTE }, tokenizer:encode("hello wé"))
    assert.same({ tiny.AA, 97, tiny.TWO_SPACES, tiny.SPACE_W }, tokenizer:encode("aaa   w"))
    assert.same(bytes("12"), tokenizer:encode("12"))
  end)

  it("knows the letters, numbers and spaces of other scripts", function()
    local words = { "I", "'ll", " naïve", "、", "日本語", "٣", "½", " ", "\u{3000}", "🙂!", " Ж", "\n\n" }
    assert.same(words, tokenizer.split(table.concat(words)))
  end)

  it("leaves text that looks like a special token as text, and finds other added tokens", function()
    assert.same(bytes("<|im_end|>"), tokenizer:encode("<|im_end|>"))
    assert.same({ 98, tiny.LITERAL, tiny.LITERAL, 99 }, tokenizer:encode("b[x][x]c"))
  end)

  it("gives any text back, with U+FFFD for bytes that are not UTF-8", function()
    local codes = tn.randint(0x3000, { 500 }, { generator = tn.Generator(3) })
    local text = utf8.char(table.unpack(tn.cat({ codes, codes % 128 }):totable()))
    assert.equal(text, decoded(tokenizer, tokenizer:encode(text)))
    assert.equal("a\u{FFFD}b\u{FFFD}", decoded(tokenizer, tokenizer:encode("a\xFFb\xC3")))
  end)

  it("takes settings that change no token", function()
    local folder <close> = program.folder()
    local path = tiny.write_tokenizer(folder, { normalizer = { type = "Sequence", normalizers = {} } })
    folder:write("tokenizer.json", (folder:read("tokenizer.json"):gsub('"type":"BPE"', '"dropout":0.0')))
    assert.same(tokenizer:encode("hello wé"), Tokenizer.load(path):encode("hello wé"))
  end)

  it("refuses kinds that it would get wrong", function()
    local split = { type = "Split", behavior = "Isolated", pattern = { Regex = "." } }
    for message, changes in pairs({
      ["a Unigram model"] = { model = { type = "Unigram" } },
      ["the NFC normalizer"] = { normalizer = { type = "NFC" } },
      ["the NFD normalizer"] = { normalizer = { type = "Sequence", normalizers = { { type = "NFD" } } } },
      ["dropout"] = { model = { vocab = {}, merges = {}, dropout = 0.1 } },
      ["not byte-level"] = { pre_tokenizer = { type = "Metaspace" } },
      ["the RobertaProcessing post-processor"] = { post_processor = { type = "RobertaProcessing" } },
      ["a token for unknown bytes"] = { model = { type = "BPE", vocab = { a = 0 }, merges = {}, unk_token = "a" } },
      ["an empty added token"] = { added_tokens = { { id = tiny.LITERAL, content = "" } } },
      ["this Split pre-tokenizer"] = { pre_tokenizer = { pretokenizers = { split, { type = "ByteLevel" } } } },
    }) do
      expect.raises(function() tokenizer_with(changes) end, message, "is not supported")
    end
  end)
end)

describe("sampling", function()
  local function shares(options)
    options.seed = 1
    local sample, logits, counts = sampling.new(options), tn.tensor({ 0.1, 0.4, 0.2, 0.3 }):log(), { 0, 0, 0, 0 }
    for _ = 1, 1000 do
      local place = sample(logits) + 1
      counts[place] = counts[place] + 1
    end
    return tn.tensor(counts) / 1000
  end

  it("follows the temperature, top-k and top-p", function()
    expect.equal(shares({ temperature = 0 }), { 0, 1, 0, 0 })
    expect.equal(shares({ temperature = 1, top_p = 0 }), { 0, 1, 0, 0 })
    expect.close(shares({ temperature = 1 }), { 0.1, 0.4, 0.2, 0.3 }, 0.05)
    expect.close(shares({ temperature = 0.5, top_k = 9 }), { 1 / 30, 16 / 30, 4 / 30, 9 / 30 }, 0.05)
    expect.close(shares({ temperature = 1, top_k = 2 }), { 0, 4 / 7, 0, 3 / 7 }, 0.05)
    expect.close(shares({ temperature = 1, top_p = 0.8 }), { 0, 4 / 9, 2 / 9, 3 / 9 }, 0.05)
  end)

  it("refuses logits that are not finite", function()
    for temperature = 0, 1 do
      local sample = sampling.new({ temperature = temperature, seed = 1 })
      for _, odd in ipairs({ 0 / 0, math.huge }) do
        expect.raises(function() sample(tn.tensor({ 1, odd, 2 })) end, "the logits are not finite")
      end
    end
  end)
end)

describe("a chat", function()
  local folder, tokenizer

  setup(function()
    folder = tiny.folder({ max_position_embeddings = 120 })
    tokenizer = Tokenizer.load(folder.path .. "/tokenizer.json")
  end)
  teardown(function() folder:__close() end)

  --- A chat whose answers are all `ids`, and then the end of the message.
  local function answering(ids)
    local count = -1
    local function sample()
      count = (count + 1) % (#ids + 1)
      return ids[count + 1] or tiny.CLOSE
    end
    return Chat.new(Generator.new(Model.load(folder.path), tokenizer, sample), template.read(folder.path, tokenizer))
  end
  local function ignore() end

  it("refuses a template that only shares tokens with a known format", function()
    local other <close> = program.folder()
    for _, after_role in ipairs({ "<|im_sep|>", "\n<think>" }) do
      other:write("chat_template.jinja", "{{ '<|im_start|>assistant" .. after_role .. "' }}")
      expect.raises(function() template.read(other.path, tokenizer) end, "has no chat template", "--complete")
    end
  end)

  it("takes the default of a list of templates", function()
    local other <close> = program.folder()
    other:write(
      "tokenizer_config.json",
      [[{"chat_template": [
      {"name": "tool_use", "template": "tools"},
      {"name": "default", "template": "{{ '<|im_start|>assistant\n' }}"}]}]]
    )
    assert.equal("<|im_start|>", template.read(other.path, tokenizer).marks.open)
  end)

  it("streams whole characters", function()
    local pieces = {}
    local reply = answering(bytes("a🙂\xE6")):reply("?", 50, function(text) pieces[#pieces + 1] = text end)
    assert.same({ "a", "", "", "", "🙂", "", "\u{FFFD}" }, pieces)
    assert.equal("stop", reply.ending)
  end)

  it("follows the format, and reads each token once", function()
    local chat, read = answering(bytes("ok")), 0
    local model, cache = chat.generator.model, chat.generator.cache
    function model:advance(_, ids)
      read = read + #ids
      return Model.advance(self, cache, ids)
    end
    chat:reply("one", 50, ignore)
    chat:reply("two", 50, ignore)
    local turn = "<|im_end|>\n<|im_start|>user\n%s<|im_end|>\n<|im_start|>assistant\nok"
    assert.equal("<|im_start|>system\nHi" .. turn:format("one") .. turn:format("two"), decoded(tokenizer, cache.ids))
    assert.equal(#cache.ids, read)
  end)

  it("forgets the oldest turns when the context is full, and refuses what can never fit", function()
    local chat, forgotten = answering(bytes("ok")), {}
    for i = 1, 4 do
      forgotten[i] = chat:reply("question" .. i, 5, ignore).forgotten
    end
    assert.same({ 0, 0, 0, 2 }, forgotten)
    local held = decoded(tokenizer, chat.generator.cache.ids)
    assert.truthy(held:find("^<|im_start|>system.*question3.*question4") and not held:find("question[12]"))
    local reply, problem = chat:reply(("b"):rep(120), 5, ignore)
    assert.same({ nil, "the message makes 151 tokens, and the context holds 120", 2 }, { reply, problem, #chat.turns })
    assert.equal("context", answering(bytes(("b"):rep(200))):reply("?", 500, ignore).ending)
    assert.equal("length", chat:reply("?", 1, ignore).ending)
  end)

  it("runs from the command line, and repeats with a seed", function()
    local function run(...) return program.run({ "examples/llama/main.lua", ... }) end
    local function answer(seed)
      local output, status =
        run(folder.path, "--prompt", "hello", "--temperature", "2", "--length", "9", "--seed", seed)
      assert.equal(0, status)
      return (assert(output:match("quantising %[#+%] 100%%\n(.+)\n%(%d+ tokens")))
    end
    assert.equal(answer("1"), answer("1"))
    assert.not_equal(answer("1"), answer("2"))
    assert.truthy(run(folder.path, "--complete", "a", "--length", "3", "--group-size", "64"):find("(3 tokens", 1, true))
    assert.truthy(run(folder.path, "--perplexity", folder:write("text", "hello w")):find("%d over 2 tokens\n$"))
    local output, status = run(folder.path, "--top-p", "2")
    assert.same({ 2, "llama: --top-p needs a number from 0 to 1" }, { status, output:match("[^\n]*") })
    assert.same({ "llama: absent/tokenizer.json: No such file or directory\n", 1 }, { run("absent") })
  end)
end)
