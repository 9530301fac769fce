// A part of khumbu_kokkos.hpp: from the Views that calls declare to Khumbu's buffers and regions.
#ifndef KHUMBU_KOKKOS_VIEWS_HPP
#define KHUMBU_KOKKOS_VIEWS_HPP

#include <Kokkos_Core.hpp>
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>

#include "khumbu.hpp"

namespace khumbu::kokkos {

namespace detail {

constexpr int most_dimensions = 8;
using Numbers = std::array<ptrdiff_t, most_dimensions>;
using Word = std::uintptr_t;

// The bytes of an object, as the words in which it would hold pointers.
inline std::vector<Word> words_at(const void *object, size_t bytes) {
    std::vector<Word> words(bytes / sizeof(Word));
    if (!words.empty()) std::memcpy(words.data(), object, words.size() * sizeof(Word));
    return words;
}

// Where the elements of a View are. Strides count elements.
struct Layout {
    char *data = nullptr;
    ptrdiff_t element = 1;
    int rank = 0;
    Numbers extents{}, strides{};

    ptrdiff_t size() const {
        return std::accumulate(extents.begin(), extents.begin() + rank, ptrdiff_t{1}, std::multiplies<>());
    }
    Word start() const { return reinterpret_cast<Word>(data); }
    Word end() const {
        ptrdiff_t last = 0;
        for (int d = 0; d < rank; d++) last += (extents[d] - 1) * strides[d];
        return start() + (size() ? (last + 1) * element : 0);
    }
    // Whether an address is among its elements, or in the gaps between them.
    bool spans(Word address) const { return start() <= address && address < end(); }
    bool overlaps(const Layout &other) const { return start() < other.end() && other.start() < end(); }
    std::array<int, most_dimensions> fastest_first() const {
        std::array<int, most_dimensions> order{};
        for (int d = 0; d < rank; d++) {
            int place = d;
            for (; place > 0 && strides[order[place - 1]] > strides[d]; place--) order[place] = order[place - 1];
            order[place] = d;
        }
        return order;
    }
};

// Kokkos's number types, as those of the standard library with the same layout.
template <class T> struct Standard {
    using Type = T;
};
template <class T> struct Standard<Kokkos::complex<T>> {
    using Type = std::complex<T>;
};
template <class T, size_t N> struct Standard<Kokkos::Array<T, N>> {
    using Type = std::array<typename Standard<T>::Type, N>;
};

// The results of reducers such as MinLoc have padding, so their members are described.
template <class T> void describe_members(Program &, const std::string &, T *) {}
template <class V, class I>
void describe_members(Program &program, const std::string &name, Kokkos::ValLocScalar<V, I> *) {
    program.field(name, "val", &Kokkos::ValLocScalar<V, I>::val);
    program.field(name, "loc", &Kokkos::ValLocScalar<V, I>::loc);
}
template <class V, class I>
void describe_members(Program &program, const std::string &name, Kokkos::MinMaxLocScalar<V, I> *) {
    using T = Kokkos::MinMaxLocScalar<V, I>;
    program.field(name, "min_val", &T::min_val);
    program.field(name, "max_val", &T::max_val);
    program.field(name, "min_loc", &T::min_loc);
    program.field(name, "max_loc", &T::max_loc);
}

template <class T> void declare_as(Program &program, const std::string &name, const Layout &own) {
    auto *data = reinterpret_cast<typename Standard<T>::Type *>(own.data);
    program.strided_buffer(name, data, {own.extents.begin(), own.extents.begin() + own.rank},
                           {own.strides.begin(), own.strides.begin() + own.rank});
    describe_members(program, name, data);
}

// A View without its type.
struct Memory : Layout {
    std::string label;
    bool is_on_host = false;
    // It also stands for the type of the elements.
    void (*declare)(Program &, const std::string &, const Layout &) = declare_as<char>;
    // A copy of the View, which keeps it allocated until its calls have run.
    std::shared_ptr<const void> view;
    size_t view_bytes = 0;

    Memory() = default;
    template <class View>
    explicit Memory(const View &given) : view(std::make_shared<View>(given)), view_bytes(sizeof(View)) {
        static_assert(Kokkos::is_view<View>::value,
                      "declare a Kokkos::View; for a DualView or an OffsetView, the View inside it");
        using T = typename View::non_const_value_type;
        static_assert(std::is_trivially_destructible_v<T>,
                      "the elements must be plain data; of a View of Views, declare the inner ones");
        data = reinterpret_cast<char *>(const_cast<T *>(given.data()));
        element = sizeof(T);
        rank = View::rank;
        for (int d = 0; d < rank; d++) {
            extents[d] = static_cast<ptrdiff_t>(given.extent(d));
            strides[d] = static_cast<ptrdiff_t>(given.stride(d));
        }
        label = given.label();
        is_on_host = std::is_same_v<typename View::memory_space, Kokkos::HostSpace>;
        declare = declare_as<T>;
    }

    bool is_like(const Memory &other) const {
        return declare == other.declare && extents == other.extents && strides == other.strides;
    }
};

// The iterations of a Range or MDRange policy. Other calls have no indices.
struct Range {
    int rank = 0;
    Numbers from{}, to{};
};

// A loop has these for the first indices of its policy.
constexpr char index_names[] = "ijk";
constexpr int loop_indices = sizeof index_names - 1;

}  // namespace detail

// What one iteration reaches of a View, whose first dimensions follow the policy's indices: a distance such as 1, a
// distance for each index such as {1, 0, 0}, or a region in the indices i, j and k such as "i-1:i+1, 0".
struct Reach {
    Reach() = default;
    Reach(int distance) : distances(detail::most_dimensions, distance) {}
    Reach(std::initializer_list<int> each) : distances(each) {}
    template <size_t N> Reach(const char (&text)[N]) : region(text) {}
    Reach(std::string text) : region(std::move(text)) {}

    std::vector<int> distances;
    std::string region;
};

// A View that a call declares, with a clause's keyword. `ignores` has none.
struct Access {
    std::string mode;
    detail::Memory memory;
    Reach reach;
};
using Accesses = std::vector<Access>;

// Without a reach, any iteration may touch all of the View or subview. What is written may be read too.
template <class View> Access reads(const View &view, Reach reach = {}) {
    return {"reads", detail::Memory(view), std::move(reach)};
}
template <class View> Access writes(const View &view, Reach reach = {}) {
    static_assert(!std::is_const_v<typename View::value_type>, "a View of const elements cannot be written");
    return {"writes", detail::Memory(view), std::move(reach)};
}
// For atomic updates, in any order.
template <class View> Access accumulates(const View &view, Reach reach = {}) {
    return {"accumulates", detail::Memory(view), std::move(reach)};
}
// For a View that the functor holds and does not use.
template <class View> Access ignores(const View &view) { return {"", detail::Memory(view), {}}; }

namespace detail {

// Where a subview lies in a View: for each dimension of that, its first index, and which of its own runs along there.
struct Place {
    Numbers first{};
    std::array<std::optional<int>, most_dimensions> along;
};

inline std::optional<Place> place_in(const Memory &whole, const Memory &part) {
    ptrdiff_t offset = static_cast<ptrdiff_t>(part.start() - whole.start());
    if (part.declare != whole.declare || offset < 0 || offset % whole.element != 0) return {};
    offset /= whole.element;
    Place place;
    const auto order = whole.fastest_first();
    for (int slower = whole.rank - 1; slower >= 0; slower--) {
        const int d = order[slower];
        if (whole.extents[d] == 1 || whole.strides[d] == 0) continue;
        place.first[d] = offset / whole.strides[d];
        offset %= whole.strides[d];
        if (place.first[d] >= whole.extents[d]) return {};
    }
    // A subview keeps the order and the strides of the dimensions that it keeps.
    for (int own = 0, next = 0; own < part.rank; own++) {
        int d = next;
        while (d < whole.rank &&
               (whole.strides[d] != part.strides[own] || place.first[d] + part.extents[own] > whole.extents[d]))
            d++;
        if (d < whole.rank) {
            place.along[d] = own;
            next = d + 1;
        } else if (part.extents[own] > 1) {
            return {};
        }
    }
    return offset == 0 ? std::optional(place) : std::nullopt;
}

// One buffer for Views that overlap: the largest if the others are subviews of it, and else all their memory as a line.
inline Memory buffer_of(const std::vector<const Memory *> &views) {
    const Memory &largest =
        **std::max_element(views.begin(), views.end(), [](auto a, auto b) { return a->size() < b->size(); });
    if (std::all_of(views.begin(), views.end(), [&](auto view) { return place_in(largest, *view).has_value(); }))
        return largest;
    Memory line = largest;
    Word end = line.end();
    for (const Memory *view : views) {
        if (view->declare != line.declare) line.declare = declare_as<char>, line.element = 1;
        line.data = std::min(line.data, view->data);
        end = std::max(end, view->end());
    }
    line.rank = 1;
    line.extents = {static_cast<ptrdiff_t>(end - line.start()) / line.element};
    line.strides = {1};
    return line;
}

// The buffers that hold some Views, in the order in which those first come. An empty View needs none.
inline std::vector<Memory> buffers_of(const std::vector<const Memory *> &views) {
    std::vector<const Memory *> by_address;
    std::copy_if(views.begin(), views.end(), std::back_inserter(by_address),
                 [](auto view) { return view->size() > 0; });
    std::stable_sort(by_address.begin(), by_address.end(), [](auto a, auto b) { return a->start() < b->start(); });
    std::vector<Memory> buffers;
    for (auto first = by_address.begin(), last = first; first != by_address.end(); first = last) {
        for (Word end = (*first)->end(); last != by_address.end() && (*last)->start() < end; ++last)
            end = std::max(end, (*last)->end());
        buffers.push_back(buffer_of({first, last}));
    }
    auto next = buffers.begin();
    for (const Memory *view : views) {
        const auto own = std::find_if(next, buffers.end(),
                                      [&](auto &buffer) { return view->size() > 0 && buffer.spans(view->start()); });
        if (own != buffers.end()) std::iter_swap(own, next++);
    }
    return buffers;
}

// What an access reaches of its buffer, such as "[i-1:i+2, 0:8]". Only a loop's region moves with the indices.
inline std::string region_of(const Access &access, const Memory &buffer, const Range &range, bool is_loop) {
    const Memory &view = access.memory;
    const auto between = [](ptrdiff_t from, ptrdiff_t to) { return std::to_string(from) + ":" + std::to_string(to); };
    // Over all iterations, a region that moves may be anywhere in the View.
    const bool moves = access.reach.region.find_first_of(index_names) != std::string::npos;
    if (!access.reach.region.empty() && (is_loop || !moves)) {
        if (view.data == buffer.data && view.is_like(buffer)) return "[" + access.reach.region + "]";
        throw std::invalid_argument("a region as text needs the whole of View \"" + view.label +
                                    "\", and not a subview");
    }
    const auto place = place_in(buffer, view);
    if (!place)
        return "[" +
               between((view.start() - buffer.start()) / buffer.element,
                       (view.end() - buffer.start()) / buffer.element) +
               "]";

    const int moving = std::min(range.rank, static_cast<int>(access.reach.distances.size()));
    std::string text;
    for (int d = 0; d < buffer.rank; d++) {
        text += d ? ", " : "[";
        const ptrdiff_t first = place->first[d];
        if (!place->along[d]) {
            text += std::to_string(first);
            continue;
        }
        const int own = *place->along[d];
        const ptrdiff_t distance = own < moving ? access.reach.distances[own] : 0;
        const ptrdiff_t from = range.from[own] - distance, to = range.to[own] + distance;
        if (distance < 0)
            throw std::invalid_argument("the reach in View \"" + view.label +
                                        "\" is a distance, and cannot be negative");
        const auto near = [&](ptrdiff_t offset) {
            return index_names[own] + std::string(offset < 0 ? "" : "+") + std::to_string(offset);
        };
        // A functor whose reach would leave the View treats the ends apart, and may well wrap around.
        if (own >= moving || from < 0 || to > view.extents[own] || from >= to)
            text += between(first, first + view.extents[own]);
        else if (!is_loop || own >= loop_indices) text += between(first + from, first + to);
        else text += near(first - distance) + ":" + near(first + distance + 1);
    }
    return text.empty() ? text : text + "]";
}

}  // namespace detail
}  // namespace khumbu::kokkos

#endif
