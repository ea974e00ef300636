-- A busted output handler that prints only the failures and a count.
return function()
  local busted = require("busted")
  local handler = require("busted.outputHandlers.base")()

  busted.subscribe({ "suite", "end" }, function()
    for _, list in ipairs({ handler.failures, handler.errors }) do
      for _, failure in ipairs(list) do
        print(("FAIL %s\n  %s"):format(failure.name, tostring(failure.message):gsub("\n", "\n  ")))
      end
    end
    local failed = handler.failuresCount + handler.errorsCount
    print(("%s: %d passed, %d failed"):format(require("tenon").info().isa, handler.successesCount, failed))
    return nil, true
  end)

  return handler
end
