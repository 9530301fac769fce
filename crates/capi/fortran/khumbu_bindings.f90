! The functions of khumbu.h, as Fortran sees them. Programs use the module khumbu.
module khumbu_bindings
  use, intrinsic :: iso_c_binding
  implicit none

  type, bind(c) :: khumbu_ranks
    type(c_ptr) :: context
    integer(c_int) :: rank, size
    type(c_funptr) :: barrier, broadcast, maximum, gather, abort, release
  end type

  type, bind(c) :: c_box
    integer(c_size_t) :: from(3), to(3)
  end type

  type, bind(c) :: c_memory
    type(c_ptr) :: data
    integer(c_size_t) :: bytes, strides(8)
  end type

  abstract interface
    integer(c_int) function with_nothing(program) bind(c)
      import
      type(c_ptr), value :: program
    end function
    integer(c_int) function with_text(program, text) bind(c)
      import
      type(c_ptr), value :: program
      character(kind=c_char), intent(in) :: text(*)
    end function
    integer(c_int) function with_texts(program, first, second) bind(c)
      import
      type(c_ptr), value :: program
      character(kind=c_char), intent(in) :: first(*), second(*)
    end function
    integer(c_int) function with_count(program, count) bind(c)
      import
      type(c_ptr), value :: program
      integer(c_size_t), value :: count
    end function
    integer(c_int) function with_stream(program, stream) bind(c)
      import
      type(c_ptr), value :: program, stream
    end function
    integer(c_int) function with_hook(program, callback, user) bind(c)
      import
      type(c_ptr), value :: program, user
      type(c_funptr), value :: callback
    end function
    integer(c_int) function with_op(program, name, clauses, callback, user) bind(c)
      import
      type(c_ptr), value :: program, user
      character(kind=c_char), intent(in) :: name(*), clauses(*)
      type(c_funptr), value :: callback
    end function
  end interface

  procedure(with_nothing), bind(c, name="khumbu_destroy") :: c_destroy
  procedure(with_nothing), bind(c, name="khumbu_end") :: c_end
  procedure(with_nothing), bind(c, name="khumbu_tune") :: c_tune
  procedure(with_nothing), bind(c, name="khumbu_stop") :: c_stop
  procedure(with_nothing), bind(c, name="khumbu_check") :: c_check
  procedure(with_nothing), bind(c, name="khumbu_step") :: c_step
  procedure(with_nothing), bind(c, name="khumbu_allow_threads") :: c_allow_threads
  procedure(with_nothing), bind(c, name="khumbu_run_ahead") :: c_run_ahead
  procedure(with_nothing), bind(c, name="khumbu_launch") :: c_launch
  procedure(with_nothing), bind(c, name="khumbu_finish") :: c_finish
  procedure(with_nothing), bind(c, name="khumbu_is_settled") :: c_is_settled
  procedure(with_nothing), bind(c, name="khumbu_ended_early") :: c_ended_early
  procedure(with_text), bind(c, name="khumbu_constraint") :: c_constraint
  procedure(with_text), bind(c, name="khumbu_equivalent") :: c_equivalent
  procedure(with_text), bind(c, name="khumbu_baseline") :: c_baseline
  procedure(with_text), bind(c, name="khumbu_load") :: c_load
  procedure(with_texts), bind(c, name="khumbu_begin_choice") :: c_begin_choice
  procedure(with_texts), bind(c, name="khumbu_begin_compound") :: c_begin_compound
  procedure(with_texts), bind(c, name="khumbu_set") :: c_set
  procedure(with_texts), bind(c, name="khumbu_swap") :: c_swap
  procedure(with_texts), bind(c, name="khumbu_swap_each_step") :: c_swap_each_step
  procedure(with_count), bind(c, name="khumbu_longest_batch") :: c_longest_batch
  procedure(with_count), bind(c, name="khumbu_run_ahead_by") :: c_run_ahead_by
  procedure(with_count), bind(c, name="khumbu_tune_online") :: c_tune_online
  procedure(with_stream), bind(c, name="khumbu_adopt_stream") :: c_adopt_stream
  procedure(with_stream), bind(c, name="khumbu_start_after") :: c_start_after
  procedure(with_hook), bind(c, name="khumbu_original") :: c_original
  procedure(with_hook), bind(c, name="khumbu_on_reset") :: c_on_reset
  procedure(with_hook), bind(c, name="khumbu_verify") :: c_verify
  procedure(with_op), bind(c, name="khumbu_device") :: c_device
  procedure(with_op), bind(c, name="khumbu_fortran_loop") :: c_fortran_loop
  procedure(with_op), bind(c, name="khumbu_host") :: c_host
  procedure(with_op), bind(c, name="khumbu_post") :: c_post
  procedure(with_op), bind(c, name="khumbu_wait") :: c_wait
  procedure(with_op), bind(c, name="khumbu_poll") :: c_poll

  interface
    type(c_ptr) function c_error() bind(c, name="khumbu_error")
      import
    end function
    integer(c_int) function khumbu_threads() bind(c, name="khumbu_threads")
      import
    end function
    integer(c_long_long) function khumbu_step_number() bind(c, name="khumbu_step_number")
      import
    end function
    integer(c_int) function c_stream_index() bind(c, name="khumbu_stream_index")
      import
    end function
    integer(c_int) function c_end_step() bind(c, name="khumbu_end_step")
      import
    end function
    integer(c_int) function c_fail(cause) bind(c, name="khumbu_fail")
      import
      character(kind=c_char), intent(in) :: cause(*)
    end function
    integer(c_int) function c_create(program, name, ranks, device) bind(c, name="khumbu_create")
      import
      type(c_ptr), intent(out) :: program
      character(kind=c_char), intent(in) :: name(*)
      type(khumbu_ranks), intent(in), optional :: ranks
      integer(c_int), value :: device
    end function
    integer(c_int) function c_field(program, buffer, name, offset, element, count) bind(c, name="khumbu_field")
      import
      type(c_ptr), value :: program
      character(kind=c_char), intent(in) :: buffer(*), name(*)
      integer(c_size_t), value :: offset, count
      integer(c_int), value :: element
    end function
    integer(c_int) function c_fortran_section(program, name, data, element, dimensions, shape, lower, strides) &
        bind(c, name="khumbu_fortran_section")
      import
      type(c_ptr), value :: program, data
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), value :: element
      integer(c_size_t), value :: dimensions
      integer(c_size_t), intent(in) :: shape(*), lower(*)
      integer(c_size_t), intent(in), optional :: strides(*)
    end function
    integer(c_int) function c_map(program, name, rows, offsets, count, indices, size, first) bind(c, name="khumbu_map")
      import
      type(c_ptr), value :: program
      character(kind=c_char), intent(in) :: name(*)
      integer(c_size_t), value :: rows, count, size
      integer(c_int64_t), intent(in), optional :: offsets(*)
      integer(c_int64_t), intent(in) :: indices(*)
      integer(c_int), value :: first
    end function
    integer(c_int) function c_parameter(program, name, count, values, chosen) bind(c, name="khumbu_parameter")
      import
      type(c_ptr), value :: program, chosen
      character(kind=c_char), intent(in) :: name(*)
      integer(c_size_t), value :: count
      integer(c_int), intent(in) :: values(*)
    end function
    integer(c_int) function c_parameter64(program, name, count, values, chosen) bind(c, name="khumbu_parameter64")
      import
      type(c_ptr), value :: program, chosen
      character(kind=c_char), intent(in) :: name(*)
      integer(c_size_t), value :: count
      integer(c_int64_t), intent(in) :: values(*)
    end function
    type(c_memory) function c_memory_of(array, rank, probe) bind(c, name="khumbu_fortran_memory_of")
      import
      type(*), intent(in) :: array(..), probe(..)
      integer(c_int), value :: rank
    end function
    integer(c_int) function c_output(program, name, rewritten) bind(c, name="khumbu_output")
      import
      type(c_ptr), value :: program
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), value :: rewritten
    end function
    integer(c_int) function c_rebind(program, name, data) bind(c, name="khumbu_rebind")
      import
      type(c_ptr), value :: program, data
      character(kind=c_char), intent(in) :: name(*)
    end function
    integer(c_int) function c_figure(program, name, value) bind(c, name="khumbu_figure")
      import
      type(c_ptr), value :: program
      character(kind=c_char), intent(in) :: name(*)
      real(c_double), intent(out) :: value
    end function
    type(c_ptr) function c_address(program, name) bind(c, name="khumbu_address")
      import
      type(c_ptr), value :: program
      character(kind=c_char), intent(in) :: name(*)
    end function
    type(c_ptr) function c_verdict(program) bind(c, name="khumbu_verdict")
      import
      type(c_ptr), value :: program
    end function
    integer(c_size_t) function c_length(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function
  end interface
end module
