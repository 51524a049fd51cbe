# Hands a finished tape to the library's builder.

const Value = UInt64

"The detail of an `:input`: a number or an array that the run is given. An extent of -1 is any."
struct Input
    # The index of its source, or an array that the trace has made.
    origin::Any
    element::Type
    shape::Vector{Int64}
end

struct Builder
    handle::Handle
    values::IdDict{Node,Value}
    # Only those that the program uses, in its order.
    inputs::Vector{Input}
    # A position's column is the index of its file.
    files::Vector{String}
    # What the program's failures say, if it is for a caller who cannot look them up by their numbers.
    messages::Union{Nothing,Vector{String}}
    # The inputs that have been given their values ahead of their uses.
    declared::IdDict{Input,Value}
end

"Calls a function that takes the builder first and gives a value."
macro build(call)
    insert!(call.args, 2, :(builder.handle::Handle))
    esc(:(@c $call::Value))
end

"The program that gives `result`, its inputs and its files. `prepare` gets the builder first."
function build_program(name::String, nodes::Vector{Node}, result::Node, target::Target, options::String,
    messages::Union{Nothing,Vector{String}}=nothing, prepare=identity)
    out = Ref(C_NULL)
    @checked @c acc_builder_create(name::Cstring, out::Ptr{Handle})
    builder = Builder(out[], IdDict{Node,Value}(), Input[], String[], messages, IdDict{Input,Value}())
    try
        prepare(builder)
        value = build_block(builder, Block(nodes, result))
        @checked @blocking acc_builder_compile(
            builder.handle::Handle, value::Value, target::Handle, options::Cstring, out::Ptr{Handle})
        return out[], builder.inputs, builder.files
    catch error
        error isa AccelError || rethrow()
        rethrow(AccelError(error.status, with_files(error.message, builder.files)))
    finally
        @c acc_builder_release(builder.handle::Handle)::Cvoid
    end
end

function build_block(builder::Builder, block::Block)
    for node in block.nodes
        set_position(builder, node.place)
        builder.values[node] = build_node(builder, node)
    end
    return value_of(builder, block.result)
end

function set_position(builder::Builder, place::Place)
    file = basename(String(place.file))
    file in builder.files || push!(builder.files, file)
    column = builder.messages === nothing ? findfirst(==(file), builder.files)::Int : 0
    @c acc_builder_set_position(builder.handle::Handle, place.line::UInt32, column::UInt32)::Cvoid
end

function value_of(builder::Builder, node::Node)::Value
    haskey(builder.values, node) && return builder.values[node]
    value = build_node(builder, node)
    node.kind == :input && (builder.values[node] = value)
    return value
end

function build_node(builder::Builder, node::Node)::Value
    kind, detail = node.kind, node.detail
    operands = Value[value_of(builder, operand) for operand in node.operands]
    count = length(operands)
    kind == :call && return @build acc_builder_call((detail::String)::Cstring, operands::Ptr{Value}, count::Csize_t)
    kind == :constant && return build_constant(builder, detail)
    kind == :tuple && return @build acc_builder_tuple(operands::Ptr{Value}, count::Csize_t)
    kind == :field && return @build acc_builder_field(operands[1]::Value, (detail::Int - 1)::Csize_t)
    kind == :untyped && return @build acc_builder_integer((detail::Int)::Int64)
    kind == :text && return @build acc_builder_text((detail::String)::Cstring)
    kind == :failure && return build_failure(builder, detail::Int)
    kind == :builtin && return @build acc_builder_builtin((detail::String)::Cstring)
    kind == :range && return @build acc_builder_range(operands[1]::Value, operands[2]::Value, operands[3]::Value)
    kind == :none && return 0
    kind == :check && return build_check(builder, node, operands[1])
    if kind == :extent
        return @build acc_builder_call("extent"::Cstring, operands::Ptr{Value}, count::Csize_t)
    elseif kind == :index
        return @build acc_builder_index(operands[1]::Value, operands[2:end]::Ptr{Value}, (count - 1)::Csize_t)
    elseif kind == :update
        return @build acc_builder_update(
            operands[1]::Value, operands[3:end]::Ptr{Value}, (count - 2)::Csize_t, operands[2]::Value)
    elseif kind == :array
        shape = detail::Vector{Int64}
        return @build acc_builder_array(length(shape)::Int32, shape::Ptr{Int64}, operands::Ptr{Value})
    elseif kind == :input
        haskey(builder.declared, detail) && return builder.declared[detail]
        push!(builder.inputs, detail)
        return build_input(builder, "input$(length(builder.inputs))", detail.element, detail.shape)
    end
    return build_regions(builder, node, operands)
end

"The text of the assertion for the failure of that number."
function build_failure(builder::Builder, number::Int)::Value
    message = builder.messages === nothing ? "#$number" : builder.messages[number]
    return @build acc_builder_text(message::Cstring)
end

# The column of a `:check` is the number of its failure plus this, which is more than a program has files.
const CHECK_COLUMNS = 100_000

"A check that is dropped with the element that it is for. That of a divisor is such a one, and outlives its quotient."
function build_check(builder::Builder, node::Node, condition::Value)::Value
    if builder.messages !== nothing
        operands = Value[condition, build_failure(builder, node.detail::Int)]
        return @build acc_builder_call("assert"::Cstring, operands::Ptr{Value}, 2::Csize_t)
    end
    divisor = @build acc_builder_call("u8"::Cstring, Value[condition]::Ptr{Value}, 1::Csize_t)
    column = CHECK_COLUMNS + node.detail::Int
    @c acc_builder_set_position(builder.handle::Handle, node.place.line::UInt32, column::UInt32)::Cvoid
    return @build acc_builder_call("/"::Cstring, Value[divisor, divisor]::Ptr{Value}, 2::Csize_t)
end

function build_regions(builder::Builder, node::Node, operands::Vector{Value})::Value
    handle, detail = builder.handle, node.detail
    if node.kind == :while
        @c acc_builder_while(handle::Handle, operands[1]::Value)::Cvoid
        return 0
    elseif node.kind == :if
        @c acc_builder_begin_if(handle::Handle, operands[1]::Value)::Cvoid
        @c acc_builder_begin_else(handle::Handle, build_block(builder, detail[1])::Value)::Cvoid
        return @build acc_builder_end_if(build_block(builder, detail[2])::Value)
    elseif detail isa ClosureBody
        builder.values[detail.parameters] =
            @build acc_builder_begin_closure(detail.operation::Cstring, operands::Ptr{Value}, length(operands)::Csize_t)
        return @build acc_builder_end_closure(build_block(builder, detail.block)::Value)
    end
    body, counter = detail::LoopBody, Ref{Value}(0)
    if length(operands) == 1
        builder.values[body.carried] = @build acc_builder_begin_loop(operands[1]::Value)
    else
        builder.values[body.carried] =
            @build acc_builder_begin_for(operands[2]::Value, operands[1]::Value, counter::Ptr{Value})
    end
    builder.values[body.counter] = counter[]
    return @build acc_builder_end_loop(build_block(builder, body.block)::Value)
end

function build_constant(builder::Builder, number_or_array)::Value
    shape = number_or_array isa Array ? Int64[n for n in reverse(size(number_or_array))] : Int64[]
    code = dtype(storage_type(number_or_array isa Array ? eltype(number_or_array) : typeof(number_or_array)))::Int32
    GC.@preserve number_or_array begin
        data = address_of(number_or_array)
        return @build acc_builder_constant(code::Int32, length(shape)::Int32, shape::Ptr{Int64}, data::Ptr{Cvoid})
    end
end

function build_input(builder::Builder, name::String, T::Type, shape::Vector{Int64})::Value
    T isa Union && return build_input(builder, name, tagged_type(T), shape)
    if is_leaf(T)
        code = dtype(storage_type(T))::Int32
        return @build acc_builder_input(
            name::Cstring, code::Int32, length(shape)::Int32, shape::Ptr{Int64}, C_NULL::Ptr{Cvoid})
    end
    fields = Value[build_input(builder, "$name.$k", fieldtype(T, k), shape) for k in 1:fieldcount(T)]
    return @build acc_builder_tuple(fields::Ptr{Value}, length(fields)::Csize_t)
end
