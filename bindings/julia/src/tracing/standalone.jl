# Traces a function to a program that needs no Julia around it, for exporting.
#
# An ordinary instance leaves work to each call: it passes what the function captures, assembles the result, and turns the
# numbers of failures into exceptions. Here captured values become constants, the inputs are the arguments in their order,
# and what only Julia could assemble is refused.

function standalone_program(name::String, roots::Vector{Any}, target::Target, options::String)
    mode = Mode(; root_count=length(roots), is_standalone=true)
    trace, planner, plans = trace_function(roots, mode; checks_domains=checks_domains(options))
    (; result, assignments, overwrites) = plans
    is_flat(result) || throw(ArgumentError(
        "`$name` cannot be exported: its result must be computed numbers and arrays, or tuples and structs of them"))
    isempty(assignments) || throw(ArgumentError("`$name` cannot be exported, since it assigns to a field or a global"))
    sources = trace.sources
    for source in sources.list
        source.check == IS_SOURCE && is_argument(source) && throw(ArgumentError(
            "`$name` is exported for arguments that share an array. Give it a separate example for each"))
    end
    for overwrite in overwrites
        is_argument(sources.list[overwrite.source]) || throw(ArgumentError(
            "`$name` cannot be exported, since it changes an array that it captures. Pass that as an argument"))
    end

    # The planner has put the changed arguments last, but in the order of their changes.
    nodes = planner.nodes[1:end-length(overwrites)]
    for overwrite in sort(overwrites; by=overwrite -> argument_order(sources, overwrite.source))
        push!(nodes, planner.nodes[overwrite.output.index])
    end
    outputs = tuple_of(nodes)

    # Only building the program finds the inputs that it uses.
    handle, inputs, _ = build_program(name, trace.region, outputs, target, options)
    @c acc_program_release(handle::Handle)::Cvoid
    messages = String[message_of(failure) for failure in trace.failures]
    declare = builder -> declare_inputs(builder, inputs, sources)
    return Program(first(build_program(name, trace.region, outputs, target, options, messages, declare)), true)
end

is_flat(plan) = plan isa Output
is_flat(plan::Fixed) = plan.value === nothing
is_flat(plan::Union{Assembled,Viewed}) = all(is_flat, plan.parts)

"Braces would stand for values."
message_of(failure) = replace(failure isa AccelError ? failure.message : sprint(showerror, failure), '{' => '(', '}' => ')')

"The keys that lead to a source, from its root on."
keys_of(path) = path === nothing ? Any[] : push!(keys_of(path.first), path.second)

"The first root is the function itself."
is_argument(source::Source) = (root = first(keys_of(source.path)); root isa Int && root > 1)

"A key to sort sources by. Items are read in their order, and fields as they are needed."
argument_order(sources::Sources, index::Int) = Int[key isa Int ? key : index for key in keys_of(sources.list[index].path)]

function declare_inputs(builder::Builder, inputs::Vector{Input}, sources::Sources)
    is_given(input) = input.origin isa Int && is_argument(sources.list[input.origin])
    for input in sort!(filter(is_given, inputs); by=input -> argument_order(sources, input.origin))
        name = parameter_name(sources, input.origin)
        builder.declared[input] = build_input(builder, name, input.element, input.shape)
    end
    for input in filter(!is_given, inputs)
        builder.declared[input] = input.origin isa RandomSeed ? build_input(builder, "seed", UInt64, Int64[]) :
            build_captured(builder, input.element, input.origin isa Int ? sources.values[input.origin] : input.origin)
    end
end

function build_captured(builder::Builder, T::Type, value)
    is_leaf(T) || throw(ArgumentError("a function that captures an array of $T cannot be exported. Pass it as an argument"))
    return build_constant(builder, value isa Union{AbstractArray,TargetArray} ? Array(value) : value)
end

"As the method calls the argument, followed by the fields that lead to the source."
function parameter_name(sources::Sources, index::Int)
    (; parent, key) = sources.list[index]
    if parent == 0
        types = Tuple{Any[Core.Typeof(root) for root in sources.roots]...}
        names = Base.method_argnames(which(types))
        return key <= length(names) && Base.isidentifier(names[key]) ? String(names[key]) : "argument$(key - 1)"
    end
    own = key isa Int ? fieldname(sources.list[parent].type, key) : key.key
    return "$(parameter_name(sources, parent)).$own"
end
