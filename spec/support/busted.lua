-- Starts busted in whichever interpreter runs this file. The `busted` command itself may be Lua 5.1's.
require("busted.runner")({ standalone = false })
