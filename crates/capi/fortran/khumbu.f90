! Khumbu in Fortran. khumbu.h explains each call. As with `allocate`, an error stops the program with
! its message unless `stat` is present; then khumbu_error() has the message. An array that does not fit always stops it.
module khumbu
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit, real128
  use khumbu_bindings
  implicit none
  private
  public :: khumbu_ranks, khumbu_body, khumbu_loop_body, khumbu_error, khumbu_threads, khumbu_end_step
  public :: khumbu_step_number

  integer, parameter, public :: KHUMBU_OK = 0, KHUMBU_FAILED = 1, KHUMBU_BAD_INPUT = 2
  integer, parameter, public :: KHUMBU_HOST_DEVICE = 0, KHUMBU_CUDA_DEVICE = 1
  integer, parameter, public :: KHUMBU_DOUBLE = -1, KHUMBU_FLOAT = -2, KHUMBU_COMPLEX_DOUBLE = -3, KHUMBU_COMPLEX_FLOAT = -4
  integer, parameter, public :: KHUMBU_HALF = -5, KHUMBU_BFLOAT16 = -6, KHUMBU_LONG_DOUBLE = -7, KHUMBU_QUAD = -8
  integer, parameter, public :: KHUMBU_COMPLEX_LONG_DOUBLE = -9, KHUMBU_COMPLEX_QUAD = -10
  ! A generic may name only kinds that exist. The third is quadruple precision, or in NVIDIA's compiler half.
  integer, parameter :: third_kind = merge(int(real128), 2, real128 > 0)
  integer, parameter :: third_type = merge(KHUMBU_QUAD, KHUMBU_HALF, real128 > 0)

  ! What an op gets. It fails by setting `failure` to the cause. `index` is the one that it was declared with,
  ! so that one subroutine can serve many ops. An op with the clause "may_end" ends the step by setting `ends`.
  type, public :: khumbu_op
    type(c_ptr) :: stream
    integer :: tag
    character(:), allocatable :: failure
    integer :: index = 0
    logical :: ends = .false.
    integer :: stream_index = 0
  end type

  ! What a loop gets: each index, in the order of `over`, runs from its `first` to its `last`. It fails as an op does.
  type, public, extends(khumbu_op) :: khumbu_box
    integer :: first(3), last(3)
  end type

  abstract interface
    subroutine khumbu_loop_body(box)
      import
      type(khumbu_box), intent(inout) :: box
    end subroutine
    subroutine khumbu_body(op)
      import
      type(khumbu_op), intent(inout) :: op
    end subroutine
    subroutine khumbu_whole_step()
    end subroutine
  end interface

  ! One of the procedures is set.
  type :: kept_body
    procedure(khumbu_whole_step), pointer, nopass :: step => null()
    procedure(khumbu_body), pointer, nopass :: body => null()
    integer :: index = 0
    procedure(khumbu_loop_body), pointer, nopass :: loop => null()
    type(kept_body), pointer :: next => null()
  end type

  type :: kept_array
    character(:), allocatable :: name
    integer :: element
    integer(c_size_t), allocatable :: extents(:), lower(:), strides(:)
    type(kept_array), pointer :: next => null()
  end type

  type, public :: khumbu_program
    private
    type(c_ptr) :: handle = c_null_ptr
    type(kept_body), pointer :: bodies => null()
    type(kept_array), pointer :: arrays => null()
  contains
    procedure :: create => do_create, destroy => do_destroy, buffer_at => do_buffer_at
    procedure :: loop => do_loop
    ! Rows and offsets count from 1. Leave out `offsets`, and name `indices`, if iteration i has indices(i) or indices(:, i).
    generic :: map => map_int32, map_int64, map_table_int32, map_table_int64
    procedure, private :: map_int32, map_int64, map_table_int32, map_table_int64
    procedure :: device => do_device, host => do_host, post => do_post
    procedure :: poll => do_poll, ended_early => do_ended_early
    procedure :: wait => do_wait, on_reset => do_on_reset, verify => do_verify
    procedure :: begin_choice => do_begin_choice, begin_compound => do_begin_compound, set => do_set
    procedure :: swap => do_swap, equivalent => do_equivalent, baseline => do_baseline
    procedure :: constraint => do_constraint, allow_threads => do_allow_threads
    procedure :: launch => do_launch, finish => do_finish
    procedure :: run_ahead => do_run_ahead
    procedure :: swap_each_step => do_swap_each_step, address => do_address
    procedure :: load => do_load, end => do_end, tune => do_tune
    procedure :: check => do_check, step => do_step, longest_batch => do_longest_batch
    procedure :: tune_online => do_tune_online, adopt_stream => do_adopt_stream, start_after => do_start_after
    procedure :: output => do_output
    generic :: parameter => parameter_int32, parameter_int64
    procedure, private :: parameter_int32, parameter_int64
    procedure :: rebind_at => do_rebind_at, is_settled => do_is_settled, verdict => do_verdict
    procedure :: figure => do_figure, field => do_field, original => do_original, stop => do_stop
    procedure, private :: buffer_double, buffer_float, buffer_complex_double, buffer_complex_float, buffer_int32, buffer_int64
    procedure, private :: buffer_third_kind
    ! The array needs the attribute `target` or `pointer`, and may have gaps between its columns. It keeps its bounds.
    generic :: buffer => buffer_third_kind
    generic :: buffer => buffer_double, buffer_float, buffer_complex_double, buffer_complex_float, buffer_int32, buffer_int64
    procedure, private :: rebind_double, rebind_float, rebind_complex_double, rebind_complex_float, rebind_int32, rebind_int64
    procedure, private :: rebind_third_kind
    ! The array must have the buffer's type, kind and bounds. For other types, `rebind_at` takes an address.
    generic :: rebind => rebind_third_kind
    generic :: rebind => rebind_double, rebind_float, rebind_complex_double, rebind_complex_float, rebind_int32, rebind_int64
  end type

  ! What c_memory_of compares an array with. No other member of a C descriptor holds this size.
  type, bind(c) :: probe_element
    integer(c_int8_t) :: bytes(1009)
  end type
  type(probe_element) :: probe(2, 2)

contains

  pure function to_c(text)
    character(*), intent(in) :: text
    character(len_trim(text) + 1, c_char) :: to_c
    to_c = trim(text) // c_null_char
  end function

  function from_c(pointer) result(text)
    type(c_ptr), intent(in) :: pointer
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)
    call c_f_pointer(pointer, letters, [c_length(pointer)])
    allocate (character(size(letters)) :: text)
    if (size(letters) > 0) text = transfer(letters, text)
  end function

  function khumbu_error()
    character(:), allocatable :: khumbu_error
    khumbu_error = from_c(c_error())
  end function

  ! For the original step, which has no `op%ends`: call it before you return early.
  subroutine khumbu_end_step()
    call settle(c_end_step())
  end subroutine

  subroutine halt(cause)
    character(*), intent(in) :: cause
    write (error_unit, "(2a)") "error: ", cause
    flush (error_unit)
    error stop 1
  end subroutine

  subroutine settle(status, stat)
    integer(c_int), intent(in) :: status
    integer, intent(out), optional :: stat
    if (present(stat)) then
      stat = status
    else if (status /= KHUMBU_OK) then
      call halt(khumbu_error())
    end if
  end subroutine

  subroutine keep(self, body, index)
    type(khumbu_program), intent(inout) :: self
    procedure(khumbu_body) :: body
    integer, intent(in), optional :: index
    type(kept_body), pointer :: kept
    allocate (kept)
    kept%body => body
    if (present(index)) kept%index = index
    kept%next => self%bodies
    self%bodies => kept
  end subroutine

  recursive integer(c_int) function run_body(user, stream, tag) bind(c, name="khumbu_fortran_body_")
    type(c_ptr), value :: user, stream
    integer(c_int), value :: tag
    type(kept_body), pointer :: kept
    type(khumbu_op) :: op
    call c_f_pointer(user, kept)
    op%stream = stream
    op%stream_index = c_stream_index()
    op%tag = tag
    op%index = kept%index
    if (associated(kept%step)) then
      call kept%step()
    else
      call kept%body(op)
    end if
    run_body = KHUMBU_OK
    if (op%ends) then
      if (c_end_step() /= KHUMBU_OK) op%failure = khumbu_error()
    end if
    if (allocated(op%failure)) run_body = c_fail(op%failure // c_null_char)
  end function

  subroutine do_create(self, name, ranks, device, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    type(khumbu_ranks), intent(in), optional :: ranks
    integer, intent(in), optional :: device
    integer, intent(out), optional :: stat
    integer(c_int) :: chosen
    chosen = KHUMBU_HOST_DEVICE
    if (present(device)) chosen = int(device, c_int)
    call self%destroy()
    call settle(c_create(self%handle, to_c(name), ranks, chosen), stat)
  end subroutine

  subroutine do_destroy(self)
    class(khumbu_program), intent(inout) :: self
    type(kept_body), pointer :: kept
    type(kept_array), pointer :: known
    call settle(c_destroy(self%handle))
    self%handle = c_null_ptr
    do while (associated(self%bodies))
      kept => self%bodies
      self%bodies => kept%next
      deallocate (kept)
    end do
    do while (associated(self%arrays))
      known => self%arrays
      self%arrays => known%next
      deallocate (known)
    end do
  end subroutine

  ! gfortran 12 gives a component such as cells%heat the address of cells. Nothing tells that from a section that skips
  ! elements of the first dimension, so both are refused.
  type(c_ptr) function address(name, array, memory)
    character(*), intent(in) :: name
    type(*), target :: array(..)
    type(c_memory), intent(in) :: memory
    address = memory%data
    if (rank(array) == 0 .or. size(array, kind=c_size_t) == 0) return
    if (memory%strides(1) /= memory%bytes) call halt('buffer "' // trim(name) // '" is not contiguous in its first dimension: ' // &
      'it is a section that skips or reverses elements, or a component of an array; declare the whole array')
  end function

  subroutine add_buffer(self, name, data, element, extents, lower, stat, strides)
    type(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    type(c_ptr), intent(in) :: data
    integer, intent(in) :: element
    integer(c_size_t), intent(in) :: extents(:), lower(:)
    integer, intent(out), optional :: stat
    integer(c_size_t), intent(in), optional :: strides(:)
    type(kept_array), pointer :: known
    allocate (known)
    known%name = trim(name)
    known%element = element
    known%extents = extents
    known%lower = lower
    if (present(strides)) known%strides = strides
    known%next => self%arrays
    self%arrays => known
    call settle(c_fortran_section(self%handle, to_c(name), data, int(element, c_int), size(extents, kind=c_size_t), &
                                  extents, lower, known%strides), stat)
  end subroutine

  ! A buffer by its address, for GPU memory and for other types.
  subroutine do_buffer_at(self, name, data, element, extents, lower, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    type(c_ptr), intent(in) :: data
    integer, intent(in) :: element, extents(:)
    integer, intent(in), optional :: lower(:)
    integer, intent(out), optional :: stat
    integer(c_size_t) :: first(size(extents))
    first = 1
    if (present(lower)) then
      if (size(lower) /= size(extents)) call halt('buffer "' // trim(name) // '" needs a lower bound for each dimension')
      first = lower
    end if
    call add_buffer(self, name, data, element, int(extents, c_size_t), first, stat)
  end subroutine

  ! `memory` is c_memory_of the array, which only a procedure that knows its type can ask.
  subroutine add_array(self, name, element, array, lower, memory, stat)
    type(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer, intent(in) :: element
    type(*), target :: array(..)
    integer(c_size_t), intent(in) :: lower(:)
    type(c_memory), intent(in) :: memory
    integer, intent(out), optional :: stat
    call add_buffer(self, name, address(name, array, memory), element, shape(array, c_size_t), lower, stat, memory%strides)
  end subroutine

  ! Regions and boxes were worked out for the declared array, so the new one must be just like it.
  subroutine rebind_array(self, name, element, array, lower, memory, stat)
    type(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer, intent(in) :: element
    type(*), target :: array(..)
    integer(c_size_t), intent(in) :: lower(:)
    type(c_memory), intent(in) :: memory
    integer, intent(out), optional :: stat
    type(kept_array), pointer :: known
    character(:), allocatable :: refusal
    integer(c_size_t), allocatable :: strides(:)
    integer :: dimension
    refusal = 'buffer "' // trim(name) // '" cannot change its '
    known => self%arrays
    do while (associated(known))
      if (known%name == name) then
        if (known%element /= element) call halt(refusal // "type or kind")
        if (size(known%extents) /= rank(array)) call halt(refusal // "shape")
        if (any(known%extents /= shape(array, c_size_t))) call halt(refusal // "shape")
        if (any(known%lower /= lower .and. known%extents > 0)) &
          call halt(refusal // "bounds; give a pointer to the array that has the declared ones")
        if (allocated(known%strides)) then
          strides = known%strides(:rank(array))
        else
          strides = [(memory%bytes * product(known%extents(:dimension - 1)), dimension=1, rank(array))]
        end if
        if (any(strides /= memory%strides(:rank(array)) .and. known%extents > 1) .and. all(known%extents > 0)) &
          call halt(refusal // "strides")
      end if
      known => known%next
    end do
    call settle(c_rebind(self%handle, to_c(name), address(name, array, memory)), stat)
  end subroutine

  ! Only a pointer keeps an array's bounds, and a pointer has one type. So each type has its own two procedures.
  subroutine buffer_double(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    real(c_double), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call add_array(self, name, KHUMBU_DOUBLE, array, lbound(array, kind=c_size_t), &
                   c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine rebind_double(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    real(c_double), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call rebind_array(self, name, KHUMBU_DOUBLE, array, lbound(array, kind=c_size_t), &
                      c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine buffer_float(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    real(c_float), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call add_array(self, name, KHUMBU_FLOAT, array, lbound(array, kind=c_size_t), &
                   c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine rebind_float(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    real(c_float), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call rebind_array(self, name, KHUMBU_FLOAT, array, lbound(array, kind=c_size_t), &
                      c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine buffer_third_kind(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    real(third_kind), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call add_array(self, name, third_type, array, lbound(array, kind=c_size_t), &
                   c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine rebind_third_kind(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    real(third_kind), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call rebind_array(self, name, third_type, array, lbound(array, kind=c_size_t), &
                      c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine buffer_complex_double(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    complex(c_double), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call add_array(self, name, KHUMBU_COMPLEX_DOUBLE, array, lbound(array, kind=c_size_t), &
                   c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine rebind_complex_double(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    complex(c_double), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call rebind_array(self, name, KHUMBU_COMPLEX_DOUBLE, array, lbound(array, kind=c_size_t), &
                      c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine buffer_complex_float(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    complex(c_float), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call add_array(self, name, KHUMBU_COMPLEX_FLOAT, array, lbound(array, kind=c_size_t), &
                   c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine rebind_complex_float(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    complex(c_float), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call rebind_array(self, name, KHUMBU_COMPLEX_FLOAT, array, lbound(array, kind=c_size_t), &
                      c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine buffer_int32(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer(c_int32_t), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call add_array(self, name, 4, array, lbound(array, kind=c_size_t), &
                   c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine rebind_int32(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer(c_int32_t), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call rebind_array(self, name, 4, array, lbound(array, kind=c_size_t), &
                      c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine buffer_int64(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer(c_int64_t), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call add_array(self, name, 8, array, lbound(array, kind=c_size_t), &
                   c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  subroutine rebind_int64(self, name, array, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer(c_int64_t), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call rebind_array(self, name, 8, array, lbound(array, kind=c_size_t), &
                      c_memory_of(array, int(rank(array), c_int), probe), stat)
  end subroutine

  ! Describes a component of a buffer of derived type: `count` values of the type `element`, from byte `offset` on.
  subroutine do_field(self, buffer, name, offset, element, count, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: buffer, name
    integer, intent(in) :: offset, element, count
    integer, intent(out), optional :: stat
    call settle(c_field(self%handle, to_c(buffer), to_c(name), int(offset, c_size_t), int(element, c_int), &
                        int(count, c_size_t)), stat)
  end subroutine

  subroutine do_device(self, name, clauses, body, stat, index)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name, clauses
    procedure(khumbu_body) :: body
    integer, intent(out), optional :: stat
    integer, intent(in), optional :: index
    call keep(self, body, index)
    call settle(c_device(self%handle, to_c(name), to_c(clauses), c_funloc(run_body), c_loc(self%bodies)), stat)
  end subroutine

  recursive integer(c_int) function run_loop(user, stream, iterations) bind(c, name="khumbu_fortran_loop_body_")
    type(c_ptr), value :: user, stream
    type(c_box), intent(in) :: iterations
    type(kept_body), pointer :: kept
    type(khumbu_box) :: box
    call c_f_pointer(user, kept)
    box%stream = stream
    box%stream_index = c_stream_index()
    box%tag = -1
    box%index = kept%index
    box%first = int(iterations%from)
    box%last = int(iterations%to) - 1
    call kept%loop(box)
    run_loop = KHUMBU_OK
    if (allocated(box%failure)) run_loop = c_fail(box%failure // c_null_char)
  end function

  ! Its clauses have inclusive bounds: "over i in 2:511, j in 1:512; reads u(i-1:i+1, j-1:j+1); writes v(i, j)".
  subroutine do_loop(self, name, clauses, body, stat, index)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name, clauses
    procedure(khumbu_loop_body) :: body
    integer, intent(out), optional :: stat
    integer, intent(in), optional :: index
    type(kept_body), pointer :: kept
    allocate (kept)
    kept%loop => body
    if (present(index)) kept%index = index
    kept%next => self%bodies
    self%bodies => kept
    call settle(c_fortran_loop(self%handle, to_c(name), to_c(clauses), c_funloc(run_loop), c_loc(kept)), stat)
  end subroutine

  subroutine map_int64(self, name, offsets, indices, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer(c_int64_t), intent(in), optional, contiguous :: offsets(:)
    integer(c_int64_t), intent(in), contiguous :: indices(:)
    integer, intent(out), optional :: stat
    integer(c_size_t) :: rows
    rows = size(indices, kind=c_size_t)
    if (present(offsets)) then
      if (size(offsets) == 0) call halt('map "' // trim(name) // '" needs one more offset than it has rows')
      rows = size(offsets, kind=c_size_t) - 1
    end if
    call settle(c_map(self%handle, to_c(name), rows, offsets, size(indices, kind=c_size_t), indices, 8_c_size_t, 1_c_int), stat)
  end subroutine

  subroutine map_int32(self, name, offsets, indices, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer(c_int32_t), intent(in), optional :: offsets(:)
    integer(c_int32_t), intent(in) :: indices(:)
    integer, intent(out), optional :: stat
    if (present(offsets)) then
      call self%map_int64(name, int(offsets, c_int64_t), int(indices, c_int64_t), stat)
    else
      call self%map_int64(name, indices=int(indices, c_int64_t), stat=stat)
    end if
  end subroutine

  subroutine map_table_int64(self, name, indices, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer(c_int64_t), intent(in) :: indices(:, :)
    integer, intent(out), optional :: stat
    integer(c_int64_t) :: width, rows, row
    width = size(indices, 1, c_int64_t)
    rows = size(indices, 2, c_int64_t)
    call self%map_int64(name, [(1 + row * width, row=0, rows)], reshape(indices, [width * rows]), stat)
  end subroutine

  subroutine map_table_int32(self, name, indices, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer(c_int32_t), intent(in) :: indices(:, :)
    integer, intent(out), optional :: stat
    call self%map_table_int64(name, int(indices, c_int64_t), stat)
  end subroutine

  subroutine do_host(self, name, clauses, body, stat, index)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name, clauses
    procedure(khumbu_body) :: body
    integer, intent(out), optional :: stat
    integer, intent(in), optional :: index
    call keep(self, body, index)
    call settle(c_host(self%handle, to_c(name), to_c(clauses), c_funloc(run_body), c_loc(self%bodies)), stat)
  end subroutine

  subroutine do_post(self, name, clauses, body, stat, index)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name, clauses
    procedure(khumbu_body) :: body
    integer, intent(out), optional :: stat
    integer, intent(in), optional :: index
    call keep(self, body, index)
    call settle(c_post(self%handle, to_c(name), to_c(clauses), c_funloc(run_body), c_loc(self%bodies)), stat)
  end subroutine

  subroutine do_wait(self, name, clauses, body, stat, index)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name, clauses
    procedure(khumbu_body) :: body
    integer, intent(out), optional :: stat
    integer, intent(in), optional :: index
    call keep(self, body, index)
    call settle(c_wait(self%handle, to_c(name), to_c(clauses), c_funloc(run_body), c_loc(self%bodies)), stat)
  end subroutine

  ! The body tests your requests, as with MPI_Testall, and must not block.
  subroutine do_poll(self, name, clauses, body, stat, index)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name, clauses
    procedure(khumbu_body) :: body
    integer, intent(out), optional :: stat
    integer, intent(in), optional :: index
    call keep(self, body, index)
    call settle(c_poll(self%handle, to_c(name), to_c(clauses), c_funloc(run_body), c_loc(self%bodies)), stat)
  end subroutine

  ! The step takes no arguments.
  subroutine do_original(self, step, stat)
    class(khumbu_program), intent(inout) :: self
    procedure(khumbu_whole_step) :: step
    integer, intent(out), optional :: stat
    type(kept_body), pointer :: kept
    allocate (kept)
    kept%step => step
    kept%next => self%bodies
    self%bodies => kept
    call settle(c_original(self%handle, c_funloc(run_body), c_loc(self%bodies)), stat)
  end subroutine

  subroutine do_on_reset(self, body, stat)
    class(khumbu_program), intent(inout) :: self
    procedure(khumbu_body) :: body
    integer, intent(out), optional :: stat
    call keep(self, body)
    call settle(c_on_reset(self%handle, c_funloc(run_body), c_loc(self%bodies)), stat)
  end subroutine

  subroutine do_verify(self, body, stat)
    class(khumbu_program), intent(inout) :: self
    procedure(khumbu_body) :: body
    integer, intent(out), optional :: stat
    call keep(self, body)
    call settle(c_verify(self%handle, c_funloc(run_body), c_loc(self%bodies)), stat)
  end subroutine

  subroutine do_begin_choice(self, name, clauses, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name, clauses
    integer, intent(out), optional :: stat
    call settle(c_begin_choice(self%handle, to_c(name), to_c(clauses)), stat)
  end subroutine

  subroutine do_begin_compound(self, name, clauses, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name, clauses
    integer, intent(out), optional :: stat
    call settle(c_begin_compound(self%handle, to_c(name), to_c(clauses)), stat)
  end subroutine

  subroutine do_set(self, key, value, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: key, value
    integer, intent(out), optional :: stat
    call settle(c_set(self%handle, to_c(key), to_c(value)), stat)
  end subroutine

  subroutine do_swap(self, a, b, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: a, b
    integer, intent(out), optional :: stat
    call settle(c_swap(self%handle, to_c(a), to_c(b)), stat)
  end subroutine

  subroutine do_constraint(self, expression, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: expression
    integer, intent(out), optional :: stat
    call settle(c_constraint(self%handle, to_c(expression)), stat)
  end subroutine

  subroutine do_equivalent(self, name, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer, intent(out), optional :: stat
    call settle(c_equivalent(self%handle, to_c(name)), stat)
  end subroutine

  subroutine do_baseline(self, order, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: order
    integer, intent(out), optional :: stat
    call settle(c_baseline(self%handle, to_c(order)), stat)
  end subroutine

  subroutine do_load(self, path, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: path
    integer, intent(out), optional :: stat
    call settle(c_load(self%handle, to_c(path)), stat)
  end subroutine

  subroutine do_end(self, stat)
    class(khumbu_program), intent(inout) :: self
    integer, intent(out), optional :: stat
    call settle(c_end(self%handle), stat)
  end subroutine

  subroutine do_tune(self, stat)
    class(khumbu_program), intent(inout) :: self
    integer, intent(out), optional :: stat
    call settle(c_tune(self%handle), stat)
  end subroutine

  subroutine do_stop(self, stat)
    class(khumbu_program), intent(in) :: self
    integer, intent(out), optional :: stat
    call settle(c_stop(self%handle), stat)
  end subroutine

  subroutine do_check(self, stat)
    class(khumbu_program), intent(inout) :: self
    integer, intent(out), optional :: stat
    call settle(c_check(self%handle), stat)
  end subroutine

  subroutine do_step(self, stat)
    class(khumbu_program), intent(inout) :: self
    integer, intent(out), optional :: stat
    call settle(c_step(self%handle), stat)
  end subroutine

  subroutine do_allow_threads(self, stat)
    class(khumbu_program), intent(inout) :: self
    integer, intent(out), optional :: stat
    call settle(c_allow_threads(self%handle), stat)
  end subroutine

  subroutine do_run_ahead(self, steps, stat)
    class(khumbu_program), intent(inout) :: self
    integer, intent(in), optional :: steps
    integer, intent(out), optional :: stat
    if (present(steps)) then
      call settle(c_run_ahead_by(self%handle, int(max(steps, 0), c_size_t)), stat)
    else
      call settle(c_run_ahead(self%handle), stat)
    end if
  end subroutine

  subroutine do_launch(self, stat)
    class(khumbu_program), intent(inout) :: self
    integer, intent(out), optional :: stat
    call settle(c_launch(self%handle), stat)
  end subroutine

  subroutine do_finish(self, stat)
    class(khumbu_program), intent(inout) :: self
    integer, intent(out), optional :: stat
    call settle(c_finish(self%handle), stat)
  end subroutine

  subroutine do_swap_each_step(self, a, b, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: a, b
    integer, intent(out), optional :: stat
    call settle(c_swap_each_step(self%handle, to_c(a), to_c(b)), stat)
  end subroutine

  ! The memory that a buffer has now, for `c_f_pointer`. In an op, that is in the op's own step. An error stops the program.
  type(c_ptr) function do_address(self, name)
    class(khumbu_program), intent(in) :: self
    character(*), intent(in) :: name
    do_address = c_address(self%handle, to_c(name))
    if (.not. c_associated(do_address)) call halt(khumbu_error())
  end function

  subroutine do_longest_batch(self, steps, stat)
    class(khumbu_program), intent(inout) :: self
    integer, intent(in) :: steps
    integer, intent(out), optional :: stat
    call settle(c_longest_batch(self%handle, int(max(steps, 0), c_size_t)), stat)
  end subroutine

  subroutine do_tune_online(self, steps, stat)
    class(khumbu_program), intent(inout) :: self
    integer, intent(in) :: steps
    integer, intent(out), optional :: stat
    call settle(c_tune_online(self%handle, int(max(steps, 0), c_size_t)), stat)
  end subroutine

  subroutine do_adopt_stream(self, stream, stat)
    class(khumbu_program), intent(inout) :: self
    type(c_ptr), intent(in) :: stream
    integer, intent(out), optional :: stat
    call settle(c_adopt_stream(self%handle, stream), stat)
  end subroutine

  subroutine do_start_after(self, stream, stat)
    class(khumbu_program), intent(inout) :: self
    type(c_ptr), intent(in) :: stream
    integer, intent(out), optional :: stat
    call settle(c_start_after(self%handle, stream), stat)
  end subroutine

  subroutine do_output(self, name, rewritten, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    logical, intent(in) :: rewritten
    integer, intent(out), optional :: stat
    call settle(c_output(self%handle, to_c(name), merge(1_c_int, 0_c_int, rewritten)), stat)
  end subroutine

  subroutine parameter_int32(self, name, values, chosen, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer(c_int32_t), intent(in) :: values(:)
    integer(c_int32_t), target :: chosen
    integer, intent(out), optional :: stat
    call settle(c_parameter(self%handle, to_c(name), size(values, kind=c_size_t), values, c_loc(chosen)), stat)
  end subroutine

  subroutine parameter_int64(self, name, values, chosen, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    integer(c_int64_t), intent(in) :: values(:)
    integer(c_int64_t), target :: chosen
    integer, intent(out), optional :: stat
    call settle(c_parameter64(self%handle, to_c(name), size(values, kind=c_size_t), values, c_loc(chosen)), stat)
  end subroutine

  subroutine do_rebind_at(self, name, data, stat)
    class(khumbu_program), intent(inout) :: self
    character(*), intent(in) :: name
    type(c_ptr), intent(in) :: data
    integer, intent(out), optional :: stat
    call settle(c_rebind(self%handle, to_c(name), data), stat)
  end subroutine

  logical function do_ended_early(self)
    class(khumbu_program), intent(in) :: self
    do_ended_early = c_ended_early(self%handle) /= 0
  end function

  logical function do_is_settled(self)
    class(khumbu_program), intent(in) :: self
    do_is_settled = c_is_settled(self%handle) /= 0
  end function

  function do_verdict(self)
    class(khumbu_program), intent(in) :: self
    character(:), allocatable :: do_verdict
    do_verdict = from_c(c_verdict(self%handle))
  end function

  real(c_double) function do_figure(self, name)
    class(khumbu_program), intent(in) :: self
    character(*), intent(in) :: name
    call settle(c_figure(self%handle, to_c(name), do_figure))
  end function
end module
