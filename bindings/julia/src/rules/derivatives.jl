# What the functions of derivatives.jl mean. A struct that holds arrays goes to the library as the tuple of its fields.

"How a value is made of what the library holds: its `stored_type`, or else its own type and the forms of its fields."
struct Form
    type::Type
    parts::Union{Nothing,Vector{Any}}
end

function form_of(x)
    T = stored_type(x)
    T === nothing || return Form(T, nothing)
    is_aggregate(x) || refuse("a derivative works on numbers, arrays, tuples and immutable structs, not on a $(type_of(x))")
    return Form(type_of(x), Any[form_of(part) for part in fields_of(x)])
end

stored_type(form::Form) = form.parts === nothing ? form.type : tuple_type(Any[stored_type(part) for part in form.parts])

"`x` as a value of the stored type of `form`."
function unpacked(form::Form, x)
    form.parts === nothing && return conformed(form.type, x)
    return as_tuple(Any[as_objects(unpacked(part, value)) for (part, value) in zip(form.parts, fields_of(x))])
end

"The converse of `unpacked`."
function packed(form::Form, x)
    form.parts === nothing && return as_objects(x)
    return construct(form.type, Any[packed(part, value) for (part, value) in zip(form.parts, fields_of(x))])
end

from_library(form::Form, node::Node) = packed(form, lift(stored_type(form), node))

"`f` as the closure of the operation `name`, which is its first argument, and the form of what it gives for a `point`."
function differentiated(f, name::String, point::Form, arguments::Vector{Node})
    image = Ref{Any}()
    node, _ = required_closure(name, arguments, Any[stored_type(point)]) do parameters
        # Whatever the order, a function that has a rule is only evaluated.
        startswith(name, "custom_") && (current().scope.derivative_order = 0)
        value = unified(apply(f, packed(point, parameters[1])))
        image[] = form_of(value)
        unpacked(image[], value)
    end
    return node, image[]
end

"The node of the operation `name` on `f` and `x`, and the forms of `x` and of `f(x)`. `seed` makes a last argument of those."
function derivative(name::String, f, x, seed=nothing)
    point = form_of(x)
    node = lower(unpacked(point, x))
    # Only the closure is typed before its result is known, so any value will do as the seed until then.
    body, image = differentiated(f, name, point, seed === nothing ? Node[NONE, node] : Node[NONE, node, node])
    arguments = seed === nothing ? Node[body, node] : Node[body, node, lower(seed(point, image))]
    return operation(name, arguments), point, image
end

@primitive grad(f, x) = begin
    node, point, _ = derivative("grad", f, x)
    from_library(point, node)
end

@primitive value_and_grad(f, x) = begin
    node, point, image = derivative("value_and_grad", f, x)
    from_library(image, field(node, 1)), from_library(point, field(node, 2))
end

@primitive jvp(f, x, v) = begin
    node, _, image = derivative("jvp", f, x, (point, _) -> unpacked(point, v))
    from_library(image, field(node, 1)), from_library(image, field(node, 2))
end

@primitive vjp(f, x, seed) = begin
    node, point, image = derivative("vjp", f, x, (_, image) -> unpacked(image, seed))
    from_library(image, field(node, 1)), from_library(point, field(node, 2))
end

@primitive stop_gradient(x) = begin
    form = form_of(x)
    from_library(form, operation("stop_gradient", lower(unpacked(form, x))))
end

"The types of the fields of a stored type, or `nothing` for a number or an array of numbers."
function part_types(T::Type)
    E = T <: Array ? eltype(T) : T
    is_leaf(E) && return nothing
    T <: Array && return Any[Array{F,ndims(T)} for F in fieldtypes(E)]
    return Any[F for F in fieldtypes(T)]
end

"The derivative of a `Y` by an `X`. The library's axes are those of `Y` and then of `X`, which Julia sees backwards."
function blocks(Y::Type, X::Type, node::Node)
    rows, columns = part_types(Y), part_types(X)
    rows === nothing || return as_tuple(Any[blocks(F, X, field(node, k)) for (k, F) in enumerate(rows)])
    columns === nothing || return as_tuple(Any[blocks(Y, F, field(node, k)) for (k, F) in enumerate(columns)])
    m, n = ndims(Y), ndims(X)
    block = as_objects(lift(m + n == 0 ? X : Array{eltype(X),m + n}, node))
    return m == 0 || n == 0 ? block : apply(permutedims, block, (n+1:n+m..., 1:n...))
end

@primitive jacobian(f, x) = begin
    node, point, image = derivative("jacobian", f, x)
    blocks(stored_type(image), stored_type(point), node)
end

@primitive hessian(f, x) = begin
    node, point, _ = derivative("hessian", f, x)
    blocks(stored_type(point), stored_type(point), node)
end

@primitive (custom::Union{typeof(custom_jvp),typeof(custom_vjp)})(f, rule, x) = begin
    name, point = string(nameof(custom)), form_of(x)
    node = lower(unpacked(point, x))
    body, image = differentiated(f, name, point, Node[NONE, NONE, node])
    seed, derived = custom === custom_jvp ? (point, image) : (image, point)
    forms = Any[point, image, seed]
    linear, _ = required_closure(name, Node[body, NONE, node], Any[stored_type(form) for form in forms]) do parameters
        unpacked(derived, unified(call(rule, Any[packed(form, value) for (form, value) in zip(forms, parameters)])))
    end
    from_library(image, operation(name, body, linear, node))
end

# Base's code for some functions gives a constant at special points, as for `sind(0.0)`, or works on the bits of a
# float. The value is then Base's, and the derivatives are those of a plain formula.

"For substitutes: Base's `f` of the arguments, with no derivative."
function undifferentiated end

@primitive undifferentiated(f, arguments...) = begin
    stopped = Any[apply(stop_gradient, x) for x in arguments]
    scope = current().scope
    order = scope.derivative_order
    scope.derivative_order = 0
    result = call(f, stopped)
    scope.derivative_order = order
    result
end

"`value`, with the derivatives of `formula`, which is the same function."
with_derivatives(value::Real, formula) =
    ifelse(isfinite(formula), value - oftype(value, stop_gradient(formula) - formula), value)
with_derivatives(value::Complex, formula) = complex(with_derivatives(reim(value), reim(formula))...)
with_derivatives(values::Tuple, formulas) = map(with_derivatives, values, formulas)

const Floating = Union{Float,Complex{<:Float}}

for (f, parameters, formula) in (
    (:sinpi, :(x::Float,), :(sin(π * x))),
    (:cospi, :(x::Float,), :(cos(π * x))),
    (:tanpi, :(x::Float,), :(tan(π * x))),
    (:sincospi, :(x::Float,), :(sincos(π * x))),
    (:sind, :(x::Float,), :(sin(deg2rad(x)))),
    (:cosd, :(x::Float,), :(cos(deg2rad(x)))),
    (:sincosd, :(x::Float,), :(sincos(deg2rad(x)))),
    (:flipsign, :(x::Float, y::Real), :(ifelse(signbit(y), -x, x))),
    (:ldexp, :(x::Float, k::Integer), :(x * exp2(oftype(x, k)))),
    (:hypot, :(x::Float, y::Float, z::Float), :(hypot(hypot(x, y), z))),
    (:exp, :(z::Complex{<:Float},), :(exp(real(z)) * cis(imag(z)))),
    (:expm1, :(z::Complex{<:Float},), :(exp(z) - 1)),
    (:log, :(z::Complex{<:Float},), :(complex(log(abs(z)), angle(z)))),
    (:log1p, :(z::Complex{<:Float},), :(log(1 + z))),
    (:sqrt, :(z::Complex{<:Float},), :(sqrt(abs(z)) * cis(angle(z) / 2))),
    (:sin, :(z::Complex{<:Float},), :(complex(sin(real(z)) * cosh(imag(z)), cos(real(z)) * sinh(imag(z))))),
    (:cos, :(z::Complex{<:Float},), :(complex(cos(real(z)) * cosh(imag(z)), -sin(real(z)) * sinh(imag(z))))),
    (:tanh, :(z::Complex{<:Float},), :(sinh(z) / cosh(z))),
    (:asin, :(z::Complex{<:Float},), :(-im * log(im * z + sqrt(1 - z) * sqrt(1 + z)))),
    (:acos, :(z::Complex{<:Float},), :(π / 2 - asin(z))),
    (:acosh, :(z::Complex{<:Float},), :(log(z + sqrt(z + 1) * sqrt(z - 1)))),
    (:atanh, :(z::Complex{<:Float},), :((log(1 + z) - log(1 - z)) / 2)),
    (:^, :(z::Complex{<:Float}, p::Floating), :(exp(p * log(z)))),
    (:^, :(x::Float, p::Complex{<:Float}), :(exp(p * log(complex(x))))),
)
    arguments = [parameter.args[1] for parameter in parameters.args]
    @eval @substitute $f($(parameters.args...)) =
        is_differentiating() ? with_derivatives(undifferentiated($f, $(arguments...)), $formula) : Declined()
end
