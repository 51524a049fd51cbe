# Tables and edge lists, as people save them.

"The number and the fields of each line that has any. Comments follow # or %."
function read_rows(path)
    rows = Tuple{Int,Vector{String}}[]
    for (number, line) in enumerate(eachsplit(chopprefix(read(path, String), "\ufeff"), r"\r\n?|\n"))
        isvalid(line) || die("$path:$number: this is not UTF-8 text")
        content = strip(replace(line, r"(^|\s)[#%].*" => ""))
        # Where there is a better separator, a name may hold blanks.
        fields = split(content, contains(content, r"[,;\t]") ? r"\s*[,;\t]\s*" : r"\s+")
        all(isempty, fields) || push!(rows, (number, strip.(fields[1:findlast(!isempty, fields)], '"')))
    end
    isempty(rows) && die("$path has no data")
    return rows
end

is_number(field) = !isnothing(tryparse(Float64, field))

"Drops a first row of words that is followed by numbers."
function without_heading(rows)
    has_heading = length(rows) > 1 && !any(is_number, first(rows[1][2], 2)) && all(is_number, first(rows[2][2], 2))
    return has_heading ? rows[2:end] : rows
end

"A matrix with a column for each line."
function read_table(path)
    rows = without_heading(read_rows(path))
    width = length(rows[1][2])
    return stack(rows) do (number, fields)
        length(fields) == width || die("$path:$number: there are $(length(fields)) numbers, but $width above")
        map(fields) do field
            value = something(tryparse(Float64, field), NaN)
            isfinite(value) ? value : die("$path:$number: \"$field\" is not a finite number")
        end
    end
end

function write_table(path, rows)
    open(file -> foreach(row -> println(file, join(row, '\t')), rows), path, "w")
end

"""
The `names` of the nodes in the order that they appear in, and the `sources` and `destinations` among them. A line
starts with two names.
"""
function read_graph(path)
    names, numbers, ends = String[], Dict{String,Int32}(), Int32[]
    for (number, fields) in without_heading(read_rows(path))
        length(fields) >= 2 && !any(isempty, fields[1:2]) || die("$path:$number: an edge needs two nodes")
        append!(ends, [get!(() -> length(push!(names, name)), numbers, name) for name in fields[1:2]])
    end
    return (; names, sources=ends[1:2:end], destinations=ends[2:2:end])
end

"A graph in which, as on the web, a few nodes get most of the edges."
function random_graph(nodes, edges, target)
    draw(seed, k, skew) = floor(Int32, 1 + nodes * Accel.random_uniform(seed, k)^skew)
    sources, destinations = Accel.compile(m -> (draw.(1, 1:m, 1), draw.(2, 1:m, 3)); target)(edges)
    return (; names=string.(1:nodes), sources, destinations)
end
