! Loops and maps from Fortran, with its inclusive bounds and its arrays' own first indices.
module sweeps
  use khumbu
  implicit none
  double precision, target :: u(0:33, -1:40), v(0:33, -1:40), picked(3)
  integer, parameter :: columns(3) = [40, 0, 7]
  integer :: back = 1
contains
  subroutine first(box)
    type(khumbu_box), intent(inout) :: box
    associate (i => box%first(1), last_i => box%last(1), j => box%first(2), last_j => box%last(2))
      v(i:last_i, j:last_j) = u(i + 1:last_i + 1, j:last_j) + u(i:last_i, j - back:last_j - back)
    end associate
  end subroutine

  subroutine second(box)
    type(khumbu_box), intent(inout) :: box
    u(:, box%first(1):box%last(1)) = v(:, box%first(1) + 1:box%last(1) + 1) / 2
  end subroutine

  subroutine pick(box)
    type(khumbu_box), intent(inout) :: box
    picked(box%first(1):box%last(1)) = u(1, columns(box%first(1):box%last(1)))
  end subroutine
end module

program loops
  use sweeps
  implicit none
  type(khumbu_program) :: step
  double precision :: expected(0:33, -1:40)
  integer :: i, stat

  u = reshape([(dble(mod(7 * i, 13)), i=1, size(u))], shape(u))
  v = 0
  v(1:32, 1:39) = u(2:33, 1:39) + u(1:32, 0:38)
  expected = u
  expected(:, 1:39) = v(:, 2:40) / 2
  v = 0

  call step%create("sweeps")
  call step%buffer("u", u)
  call step%buffer("v", v)
  call step%buffer("picked", picked)
  call step%map("column", indices=columns)
  call step%map("pairs", [1, 3, 4], columns)
  call step%loop("first", "over i in 1:32, j in 1:end-1; reads u(i:i+1, j-1:j); writes v(i, j)", first)
  call step%loop("second", "over j = 1:39; reads v(:, j+1); writes u(:, j)", second)
  call step%loop("pick", "over k in 1:3; reads u(1, column(k)); writes picked(k)", pick)
  call step%check()
  call step%set("trials", "6")
  call step%set("race_rounds", "0")
  call step%tune()
  call step%step()
  if (any(abs(u - expected) > 0) .or. any(abs(picked - expected(1, columns)) > 0)) error stop "the result is wrong"

  back = 2
  call step%check(stat)
  if (index(khumbu_error(), "reads u(16, 18), at an offset of +0 from i and -2 from j") == 0) error stop khumbu_error()
  if (index(khumbu_error(), "Declare: reads u(i:i+1, j-2:j); writes v(i, j)") == 0) error stop khumbu_error()

  call step%create("draft")
  call step%buffer("u", u)
  call step%buffer("v", v)
  call step%loop("first", "over i in 1:end-1, j in 1:end-1", first)
  call step%loop("second", "over j in 1:end-1", second)
  call step%check(stat)
  if (index(khumbu_error(), "Declare: reads u(i:i+1, j-2:j); writes v(i, j)") == 0) error stop khumbu_error()
  if (index(khumbu_error(), "Declare: reads v(:, j+1); writes u(:, j)") == 0) error stop khumbu_error()

  call step%create("wrong")
  call step%buffer("u", u)
  call step%loop("second", "over j in 1:40; reads u(:, j+1)", second, stat)
  if (index(khumbu_error(), "at j = 40 it reaches 41, outside that dimension, which runs from -1 to 40") == 0) error stop
  call step%map("table", reshape([0, 1, 2, 3, 4, 41], [2, 3]))
  call step%loop("pick", "over k in 1:3; reads u(1, table(k))", pick, stat=stat)
  if (index(khumbu_error(), "at k = 3 it reaches 41") == 0) error stop khumbu_error()
  call step%destroy()
  print "(a)", "loops work from Fortran"
end program
