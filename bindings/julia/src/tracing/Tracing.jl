"""
Turns a Julia function into a program, by interpreting its lowered code on stand-ins for what only a run can know.

A compiled function must give what Base gives, or be refused with a reason. So methods are chosen by Julia's own
dispatch on the real types, and whatever has no rule in rules/ is Base's own code, interpreted. A rule is there to make
something parallel, or because Base's code for it calls C.
"""
module Tracing

# This code is given values of every type, and nothing would be gained by compiling it for each.
Base.Experimental.@compiler_options optimize = 0 max_methods = 1
@nospecialize

import LinearAlgebra, Random
using Base: IdSet
using Base.Broadcast: Broadcasted
using ..Accel
using ..Accel: @blocking, @c, @checked, ELEMENT_NAMES, Element, Handle, Program, Target, TargetArray, Compiled
using ..Accel: Boundary, Extended, SCANS, OPERATIONS, address_of, dtype, index_length
using ..Accel: is_leaf, storage_type, tagged_type

for name in OPERATIONS
    @eval using ..Accel: $name
end

include("tape.jl")
include("builder.jl")
include("positions.jl")
include("values.jl")
include("unions.jl")
include("sources.jl")
include("trace.jl")
include("layouts.jl")
include("control.jl")
include("code.jl")
include("interpreter.jl")
include("loops.jl")
include("calls.jl")
include("builtins.jl")
include("intrinsics.jl")
include("plans.jl")
include("entry.jl")
include("failures.jl")
include("standalone.jl")

# Of the rules for one function, the first that fits is used.
for topic in ("arrays", "sharing", "ranges", "indexing", "items", "broadcast", "making", "numbers", "associativity",
    "reductions", "sorting", "algebra", "statistics", "random", "containers", "language", "derivatives")
    include("../rules/$topic.jl")
end

end
