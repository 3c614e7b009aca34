-- The script tests and updates limits, as tg_decide does, and returns the states that it found,
-- from which the caller works out the result. Its files are joined in the order of CMakeLists.txt,
-- without their comments, and with their constants put in place.
-- Every number is an integer below 2^53, packed as a double.
--
-- Each family of limits is one function of (action, value, at, ...), where `at` is the instant at
-- which to act, and the rest are the key's numbers, which arguments.c describes. WAIT returns the
-- wait. Any other action returns the new value, or nothing, and ADD also what it has left out.
local WAIT, TAKE, CHARGE, REFUND, PAUSE, LOWER, ADD, RESTORE, STRIKE, SUM_UP = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
local CONVERT, TAKE_IF_FREE = 12, 13
local NEW = '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
local MOST_COUNT, HORIZON, LEAST_MARK = 1e12, 3660 * 86400e6, 8 * 3660 * 86400e6 + 1
local pack, unpack_numbers = struct.pack, struct.unpack
local max, min, unpack = math.max, math.min, table.unpack or unpack

local now
-- An instant whose calendar period the caller has not given.
local wanted
