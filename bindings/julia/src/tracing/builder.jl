# The library's builder. Everything here is zero-based and row-major, as it is in C.

const Value = UInt64
const NONE = Value(0)

mutable struct Trace
    const builder::Handle
    # Whether to allow for all that Base does, and whether anything was left out. See `with_instance`.
    const is_general::Bool
    is_optimistic::Bool
    has_loops::Bool
    # The open closures, arms and loops, each by a number of its own.
    const regions::Vector{Int}
    region_count::Int
    # Large constants, which become further inputs.
    const captured::Vector{Array}
    const captured_values::Vector{Value}
    # A position's column is the index of its file.
    const files::Vector{String}
end

is_tracing() = haskey(task_local_storage(), :accel_trace)

function current()
    is_tracing() || throw(ArgumentError("this works only inside a function that Accel.compile is tracing"))
    return task_local_storage(:accel_trace)::Trace
end

builder() = current().builder

function tracing(body, name::String, is_general::Bool)
    out = Ref(C_NULL)
    @checked @c acc_builder_create(name::Cstring, out::Ptr{Handle})
    trace = Trace(out[], is_general, false, false, [0], 0, [], [], [])
    try
        return task_local_storage(() -> body(trace), :accel_trace, trace)
    catch error
        error isa AccelError && rethrow(AccelError(error.status, with_files(error.message, trace.files)))
        error isa TypeError && error.got isa Scalar{Bool} && rethrow(ArgumentError(
            "a condition is not known until the program runs. Put @traced before the `if`, `while`, `&&` or `||`, " *
            "or use ifelse. If the condition is in one of Base's functions, Accel can't trace that function"))
        rethrow()
    finally
        @c acc_builder_release(trace.builder::Handle)::Cvoid
    end
end

"Whether to allow for a rare case. If not, the trace notes that it has left one out."
function allows_rare_case()
    trace = current()
    trace.is_optimistic = !trace.is_general
    return trace.is_general
end

region() = last(current().regions)
enter_region() = push!(current().regions, current().region_count += 1)
leave_region() = pop!(current().regions)

function valid(value::Value)
    value == NONE && @checked @c acc_builder_status(builder()::Handle)
    return value
end

"Calls a function that takes the builder first and gives a value."
macro build(call)
    insert!(call.args, 2, :(builder()::Handle))
    esc(:(valid(@c $call::Value)))
end

function input(name::String, T::Type, shape::Vector{Int64})
    T <: Compound && return tuple_of(Value[input("$name.$k", F, shape) for (k, F) in enumerate(field_types(T))])
    return @build acc_builder_input(
        name::Cstring, dtype(T)::Int32, length(shape)::Int32, shape::Ptr{Int64}, C_NULL::Ptr{Cvoid})
end

function constant(array::Array)
    code, shape = dtype(eltype(array))::Int32, collect(Int64, reverse(size(array)))
    GC.@preserve array begin
        data = Ptr{Cvoid}(pointer(array))::Ptr{Cvoid}
        @build acc_builder_constant(code::Int32, length(shape)::Int32, shape::Ptr{Int64}, data::Ptr{Cvoid})
    end
end

untyped(number::Signed) = @build acc_builder_integer(Int64(number)::Int64)
untyped(number::Unsigned) = @build acc_builder_unsigned(UInt64(number)::UInt64)
untyped(number::Real) = @build acc_builder_float(Float64(number)::Cdouble)

text(string::String) = @build acc_builder_text(string::Cstring)
builtin(name::String) = @build acc_builder_builtin(name::Cstring)
tuple_of(fields::Vector{Value}) = @build acc_builder_tuple(fields::Ptr{Value}, length(fields)::Csize_t)
field(tuple::Value, k::Int) = @build acc_builder_field(tuple::Value, k::Csize_t)
range_of(start::Value, stop::Value, step::Value) = @build acc_builder_range(start::Value, stop::Value, step::Value)
element_type(value::Value) = ELEMENTS[@c acc_builder_dtype(builder()::Handle, value::Value)::Int32]

function array_of(items::Vector{Value}, shape::Vector{Int64})
    return @build acc_builder_array(length(shape)::Int32, shape::Ptr{Int64}, items::Ptr{Value})
end

call(name::AbstractString, arguments::Value...) = call(String(name), collect(Value, arguments))
function call(name::String, arguments::Vector{Value})
    return @build acc_builder_call(name::Cstring, arguments::Ptr{Value}, length(arguments)::Csize_t)
end

"For what can fail or become a kernel. To find the line of every scalar operation would take too long."
function located_call(name::AbstractString, arguments::Value...)
    locate()
    return call(name, arguments...)
end

function index(array::Value, subscripts::Vector{Value})
    locate()
    return @build acc_builder_index(array::Value, subscripts::Ptr{Value}, length(subscripts)::Csize_t)
end

function update(array::Value, subscripts::Vector{Value}, value::Value)
    locate()
    return @build acc_builder_update(array::Value, subscripts::Ptr{Value}, length(subscripts)::Csize_t, value::Value)
end

"""
The closure for the first `NONE` among the `arguments` of the operation `name`, and the form of its result. `body`
takes a value of each of the `forms`.
"""
function closure(body, name::String, arguments::Vector{Value}, forms)
    parameters = @build acc_builder_begin_closure(name::Cstring, arguments::Ptr{Value}, length(arguments)::Csize_t)
    enter_region()
    result = body(Any[lift(form, field(parameters, k - 1)) for (k, form) in enumerate(forms)]...)
    value = lower(result)
    leave_region()
    return @build(acc_builder_end_closure(value::Value)), form(result)
end

"Applies an operation that takes one closure, and gives its value and the form of the closure's result."
function call_with(body, name::String, arguments::Vector{Value}, forms)
    function_value, result = closure(body, name, arguments, forms)
    return located_call(name, replace(arguments, NONE => function_value)...), result
end
