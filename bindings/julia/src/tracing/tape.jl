# The program as the tracer records it, before the library's builder sees it. Everything here is zero-based and
# row-major, as it is in C.
#
# A region is a list of nodes. Unlike the builder's, it can be added to after its sibling has been traced, and it can be
# thrown away. A *floating* node, such as a constant or a tuple, is in no region, and is built wherever it is used.

"A line of the user's."
struct Place
    file::Symbol
    line::Int
end

const NOWHERE = Place(:none, 0)

mutable struct Node
    const kind::Symbol
    const detail::Any
    const operands::Vector{Node}
    # When it was made. That of a floating node is its youngest operand's.
    const serial::Int
    const place::Place
end

# Operands are shared, so printing them, as a stack trace would, takes exponential time.
Base.show(io::IO, node::Node) = print(io, "Node(:", node.kind, ", ", node.serial, ")")

"A region, and what it gives."
mutable struct Block
    nodes::Vector{Node}
    result::Node
end

"The detail of a `:closure`, whose operands are the arguments of the operation that it is for."
struct ClosureBody
    operation::String
    parameters::Node
    block::Block
end

"The detail of a `:loop`, whose operands are the first carried value and any range to run through."
struct LoopBody
    carried::Node
    counter::Node
    block::Block
end

function floating(kind::Symbol, detail, operands::Vector{Node}=Node[])
    serial = 0
    for operand in operands
        serial = max(serial, operand.serial)
    end
    return Node(kind, detail, operands, serial, NOWHERE)
end

"An argument that is left out, or the place of a closure that is still to be made."
const NONE = floating(:none, nothing)

function record(kind::Symbol, detail, operands::Vector{Node})
    trace = current()
    node = Node(kind, detail, operands, next_serial(), trace.scope.place)
    push!(trace.region, node)
    return node
end

"What a closure or a loop is given."
parameter() = Node(:parameter, nothing, Node[], next_serial(), NOWHERE)

literal(number_or_array) = floating(:constant, number_or_array)
untyped(number::Int) = floating(:untyped, number)
text(string::String) = floating(:text, string)
builtin(name::String) = floating(:builtin, name)
tuple_of(fields::Vector{Node}) = floating(:tuple, nothing, fields)
range_of(start::Node, stop::Node, step::Node) = floating(:range, nothing, Node[start, stop, step])

"The field `k`, counted from 1."
field(tuple::Node, k::Int) = tuple.kind == :tuple ? tuple.operands[k] : floating(:field, k, Node[tuple])

operation(name::String, operands::Vector{Node}) = record(:call, name, operands)
operation(name::String, operands::Node...) = operation(name, Node[operand for operand in operands])

is_operation(node::Node, name::String) = node.kind == :call && node.detail == name

blocks_of(node::Node) = node.kind == :if ? node.detail : node.kind in (:loop, :closure) ? (node.detail.block,) : ()

"Whether `holds` for one of the nodes, or for one inside them."
function has_node(holds, nodes::Vector{Node})
    for node in nodes
        holds(node) && return true
        for block in blocks_of(node)
            has_node(holds, block.nodes) && return true
        end
    end
    return false
end

has_assertion(nodes::Vector{Node}) = has_node(node -> is_operation(node, "assert"), nodes)
