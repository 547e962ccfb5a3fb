#include "onnxweld/profile.h"

#include "convert.h"
#include "python_session.h"

namespace onnxweld::python {
namespace {

void add_timing(nb::dict& fields, const Timing& timing) {
    fields["median"] = timing.median;
    fields["mean"] = timing.mean;
    fields["std"] = timing.std;
    fields["min"] = timing.min;
    fields["max"] = timing.max;
    fields["repeat"] = timing.repeat;
    fields["number"] = timing.number;
    fields["total"] = timing.total;
}

nb::dict to_dict(const ProfileRow& row, size_t index) {
    nb::list nodes;
    for (const std::string& node : row.nodes) nodes.append(to_str(node));
    nb::dict fields;
    fields["index"] = index;
    fields["name"] = to_str(row.name);
    fields["op_type"] = to_str(row.op_type);
    fields["nodes"] = nodes;
    fields["depth"] = row.depth;
    add_timing(fields, row.timing);
    fields["share"] = row.share;
    fields["flops"] = row.flops;
    fields["bytes"] = row.bytes;
    return fields;
}

nb::tuple profile_steps(const PythonSession& session, nb::handle given, int repeat, int number) {
    const Feeds feeds = session.convert(given);
    const Profile result = [&] {
        const nb::gil_scoped_release unlocked;
        return profile(session.session(), feeds, {repeat, number});
    }();
    nb::list rows;
    for (const ProfileRow& row : result.rows) rows.append(to_dict(row, rows.size()));
    nb::dict wall;
    add_timing(wall, result.wall);
    return nb::make_tuple(rows, wall);
}

/// All that a call does before it runs its first stage, so that a benchmark can time that alone.
void plan(const PythonSession& session, nb::handle given) {
    const Feeds feeds = session.convert(given);
    const std::shared_ptr<const Request> request = SessionAccess::engine(session.session()).request({}, feeds);
    request->plan_for(request->arrange(feeds));
}

}  // namespace

void bind_profile(nb::module_& module) {
    module.def("plan", &plan);
    module.def("profile", &profile_steps);
}

}  // namespace onnxweld::python
