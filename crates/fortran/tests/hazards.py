"""What random programs are made of: ways to write a nest, and ways in which other code can meet a queued one."""

import random

# The program's two-dimensional arrays, all with bounds (0:n+1, 0:m+1). `p` and `r` point at `a` and `b`, in some order.
FIELDS = ["a", "b", "c", "g%u", "tiles(1)%u", "tiles(t)%u", "p", "r", "z"]

DUMMIES = [
    "real(wp) :: {}(0:n+1,0:m+1)",
    "real(wp) :: {}(0:,0:)",
    "real(wp), contiguous :: {}(0:,0:)",
    "real(wp) :: {}(0:n+1,0:*)",
]

# X is written, and Y is another array. E is an expression in Y around (i, j), and F a number.
NESTS = [
    "do j=1,m\ndo i=1,n\nX(i,j)=E\nend do\nend do",
    "do j=1,m; do i=1,n; X(i,j)=F*X(i,j)+E; enddo; enddo",
    "do i=1,n\ndo j=1,m\nX(i,j)=E\nend do\nend do",
    "do j=m,1,-1\ndo i=n,1,-1\nX(i,j)=F*X(i,j+1)+E\nend do\nend do",
    "do j=1,m,2\ndo i=1+mod(j,2),n,2\nX(i,j)=E\nend do\nend do",
    "do j=1,m\ndo i=1,n\nX(i,j)=F*(X(i-1,j)+X(i,j-1))+E\nend do\nend do",
    "do j=1,m\ndo i=1,min(j,n)\nX(i,j)=E\nend do\nend do",
    "do concurrent (i=1:n, j=1:m)\nX(i,j)=E\nend do",
    "do concurrent (j=1:m, i=1:n, Y(i,j)>F)\nX(i,j)=E\nend do",
    "do LABEL j=1,m\ndo LABEL i=1,n\nLABEL X(i,j)=E",
    "do j=1,m\ndo i=1,n\nif (Y(i,j)>F) then\nk=j-1\nelse\nk=min(j+2,m+1)\nend if\nX(i,j)=F*Y(i,k)+s\nend do\nend do",
    "do j=1,m\nk=j+1\nif (k>m) k=1\ndo i=1,n\nX(i,j)=F*Y(i,k)+F*Y(i,max(j-3,0))\nend do\nend do",
    "do j=1,m\ndo i=1,n\nX(i,j)=F*Y(i,map(j))+F*Y(n+1-i,m+1-j)\nend do\nend do",
    "do j=1,m\ndo i=1,n\ndo k=1,3\nw(k)=Y(i,j+k-2)\nend do\nX(i,j)=F*(w(1)+w(2)-w(3))\nend do\nend do",
    "w=F\ndo j=1,m\ndo i=1,n\nw(1)=F*(w(2)+Y(i,j))\nX(i,j)=w(1)\nw(2)=w(1)\nend do\nend do",
    "v=0\ndo j=1,m\ndo i=1,n\nif (Y(i,j)>F) v=F*Y(i,j)\nX(i,j)=v\nend do\nend do",
    "do j=1,m\ndo i=1,n\nv=E\nX(i,j)=v\nend do\nend do\ntotal=total+v+i+j",
    "i=3\ndo j=m,2,-3\ndo k=t,1\ndo i=2,n,2\nX(i,j)=E\nend do\nend do\nend do\ntotal=total+i+2*j+4*k",
    "i=3\ndo j=1,m\nX(1,j)=F*i\ndo i=2,n\nX(i,j)=E\nend do\nend do\ntotal=total+i+2*j",
    "do j=1,m\ndo i=1,n\ntotal=total+X(i,j)*Y(i,j)\nend do\nend do",
    "do j=1,m\ndo i=1,n\nif (Y(i,j)<F) cycle\nif (i>j+5) exit\nX(i,j)=E\nend do\nend do",
    "do j=1,m\nX(1:n,j)=F*Y(0:n-1,j-1)+F*sum(Y(1:3,j+1))\nend do",
    "do j=1,m\nselect case (mod(j,3))\ncase (0)\nk=j-1\ncase default\nk=j+1\nend select\nX(1:n,j)=Y(1:n,k)\nend do",
    "do i=0,n+1\nX(i,0)=X(i,m)\nX(i,m+1)=X(i,1)\nend do",
    "do j=0,m+1\nX(0,j)=X(1,j)\nX(n+1,j)=X(n,j)\nend do",
    "do j=lo(1),lo(2)\ndo i=1,n\nX(i,j)=E\nend do\nend do",
    "do j=lo(t),m\ndo i=1,n\nX(i,j)=F*Y(i,lo(3-t))\nend do\nend do",
    "X(1:n,1:m)=F*(Y(0:n-1,1:m)+Y(1:n,2:m+1))",
    "X(1:n,1:m)=F*(X(1:n,0:m-1)+X(1:n,2:m+1))",
    "X(:,0)=X(:,m)",
    "do j=1,m\ndo i=1,n\nX(i,j)=lesser(Y(i,j-1),Y(i,j+1))+F\nend do\nend do",
    "do j=1,m\ndo i=1,n\nX(i,j)=scaled(Y(i,j))\nend do\nend do",
    "if (s>F) X(:,m+1)=X(:,m)",
    "w=Y(1:3,m); X(1:3,1)=w",
    "X(:,2:m)=X(:,2:m)*F+X(3,4)*F",
    "!$omp parallel do private(i,v)\ndo j=1,m\ndo i=1,n\nv=E\nX(i,j)=v\nend do\nend do",
]

# K is a subroutine with a nest over two dummies. X and Y are two arrays that do not overlap.
HAZARDS = [
    "total=total+X(5,m-1)",
    "X(5,J)=F",
    "X(0,0)=Y(n,m)",
    "s=F",
    "co(2)=F",
    "lo(2)=m-it",
    "map(3)=J",
    "t=3-t",
    "X=Y",
    "view=>b(3:9,3:9); total=total+view(2,2)",
    "cell=>a(7,J); total=total+cell; cell=F",
    "view=>p; p=>r; r=>view",
    "call move_alloc(c,h); call move_alloc(g%u,c); call move_alloc(h,g%u)",
    "allocate(h(0:n+1,0:m+1)); h=F; call K(X,h); deallocate(h); allocate(h(0:n+1,0:m+1)); h=7; deallocate(h)",
    "h=Y; call K(X,h); h=Y(1:5,1:7); deallocate(h)",
    "copy=g; call K(X,copy%u); copy=tiles(2)",
    "g=tiles(t)",
    "call scratch(X); call smash()",
    "call grow()",
    "call held(total)",
    "call implied(X,n,m,total)",
    "call outlive(X)",
    "call K(X,Y+F)",
    "call K(X(:,m+1:0:-1),Y)",
    "view=>a(:,m+1:0:-1); call K(view,c)",
    "call K(q(:,:,2),X); call K(Y,q(:,:,2))",
    "call K(q(:,:,1),q(:,:,3)); do k=1,3; do j=1,m; q(1:n,j,k)=F*q(1:n,j+1,k)+X(1:n,j); end do; end do",
    "do j=1,m; do k=2,3; q(1:n,j,k)=F*q(1:n,j-1,k-1)+X(1:n,j); end do; end do",
    "call flat(X,Y,n+2,m+2)",
    "call flat(a(0,2),c(0,1),n+2,m-1)",
    "do j=1,m; do i=1,n; p(i,j)=F*(a(i-1,j)+b(i,j-1)); end do; end do",
    "call peek(total)",
    "call back(X,Y); total=total+X(4,4)",
    "call apply(K_EXPLICIT,X,Y)",
    "total=total+probe(X)+probe(Y)+corner()",
    "call bump(X(3,J))",
    "call maybe(X); call maybe(X,Y)",
    "call down(X,Y,2)",
    "k=0\ndo while (X(9,9)<9 .and. k<3)\nk=k+1\ncall K(X,Y)\nif (k==1) cycle\ns=F\nend do",
    "if (it<0) then\ntotal=1\nelse if (X(9,9)>F) then\ntotal=total+2\nend if",
    "if (X(6,6)>F) Y(6,6)=F",
    "select case (int(9*X(4,J)))\ncase (:1)\ntotal=total+1\nend select",
    "k=0\nLABEL total=total+X(2,J)\ncall K(X,Y)\nk=k+1\nif (k<2) goto LABEL",
    "associate (e => X)\ntotal=total+e(3,3)\ncall K(e,Y)\ne(4,4)=F\nend associate",
    "block\nreal(wp) :: e(0:n+1,0:m+1)\ne=Y\ncall K(X,e)\nend block",
    "where (X>F) Y=F*X",
    "where (X>F)\nY=F\nelsewhere\nY=F*Y\nend where",
    "forall (i=1:n) X(i,3)=Y(i,m)",
    "write(text,'(3es24.16)') (X(i,J),i=1,3); read(text,*) Y(2,2)",
    "total=total+sum(X(:,J))+maxval(Y)",
    "do k=1,2; total=total+sin(tiles(k)%u(3,J)); end do",
    "call overlay(total)",
    "call equivalent(X)",
    "if (it==2) return",
    "\n#ifdef EXTRA\ntotal=total+X(2,2)\n#else\nX(2,2)=F\n#endif",
    "!$omp parallel do private(v)\ndo k=1,2\ncall K(X,Y)\nv=X(k,J)\nY(k,J)=F*v\nend do",
    "!$ total=total+0*X(3,3)",
]

MODULE = """
module data@
use, intrinsic :: iso_fortran_env, only: real64
implicit none
integer, parameter :: wp=real64
SIZES
type grid
real(wp), allocatable :: u(:,:)
end type
type(grid) :: g, tiles(2), copy
real(wp), allocatable, target :: a(:,:), b(:,:)
real(wp), allocatable :: c(:,:), h(:,:), q(:,:,:)
real(wp) :: z(0:WIDTH+1,0:HEIGHT+1), s, co(4), total
common /shared@/ z
real(wp), pointer :: p(:,:), r(:,:), view(:,:), cell
integer :: t, map(HEIGHT), lo(2)
end module
"""

# Each is added to a program that names it, and may name later ones.
HELPERS = {
    "scratch": "subroutine scratch(x)\nreal(wp) :: x(0:n+1,0:m+1), own(0:n+1,0:m+1)\n"
    "own=F*x\ncall K(x,own)\nend subroutine",
    "outlive": "subroutine outlive(x)\nreal(wp) :: x(0:n+1,0:m+1), own(0:n+1,0:m+1)\ninteger :: k\nown=F\n"
    "call K(own,x)\ndo k=1,3\ncall peek(total)\ntotal=total+own(3,3)+corner()\ncall K(own,x)\nend do\nend subroutine",
    "grow": "subroutine grow()\nreal(wp), allocatable :: old(:,:)\ncall move_alloc(c,old)\n"
    "allocate(c,source=old)\nend subroutine",
    "held": "subroutine held(out)\ntype holder\nreal(wp), pointer :: f(:,:)\nend type\ntype(holder) :: own\n"
    "real(wp) :: out\nown%f=>a\nout=out+own%f(5,5)\nend subroutine",
    "smash": "subroutine smash()\nreal(wp) :: own(0:n+1,0:m+1)\nown=-7\ncall touch@(own)\nend subroutine",
    "flat": "subroutine flat(x,y,w,l)\ninteger :: w,l,i,j\nreal(wp) :: x(w*l),y(1)\n"
    "do j=2,l-1\ndo i=1,w\nx(i+(j-1)*w)=F*(y(i+j*w)+y(i+(j-2)*w))\nend do\nend do\nend subroutine",
    "apply": "subroutine apply(f,x,y)\nexternal f\n"
    "real(wp) :: x(0:n+1,0:m+1),y(0:n+1,0:m+1)\ncall f(x,y)\nend subroutine",
    "probe": "pure real(wp) function probe(x)\nreal(wp), intent(in) :: x(:,:)\nprobe=x(4,size(x,2)-2)\nend function",
    "corner": "real(wp) function corner()\ncorner=a(n,m)+c(1,1)\nend function",
    "lesser": "real(wp) function lesser(x,y)\nreal(wp) :: x,y\nlesser=x\nif (y<x) lesser=F*y\nend function",
    "scaled": "pure real(wp) function scaled(x)\nreal(wp), intent(in) :: x\nscaled=s*x\nend function",
    "bump": "subroutine bump(x)\nreal(wp) :: x\nx=F*x\nend subroutine",
    "maybe": "subroutine maybe(x,y)\nreal(wp) :: x(0:,0:)\nreal(wp), optional :: y(0:,0:)\ninteger :: j\n"
    "do j=1,m\nx(:,j)=F*x(:,j)+F\nif (present(y)) x(:,j)=x(:,j)+F*y(:,j+1)\nend do\nend subroutine",
    "down": "recursive subroutine down(x,y,l)\nreal(wp) :: x(0:n+1,0:m+1),y(0:n+1,0:m+1)\ninteger :: l\n"
    "call K(x,y)\nif (l==0) return\ncall down(y,x,l-1)\nend subroutine",
    "equivalent": "subroutine equivalent(x)\nreal(wp) :: x(0:n+1,0:m+1), e(0:WIDTH+1,0:HEIGHT+1), f\n"
    "equivalence (e(3,3),f)\ne=x\ncall K(e,x)\nx(1,1)=f\nend subroutine",
}

# This is translated, and sees the COMMON block in another way.
OVERLAY = "subroutine overlay@(r)\nreal(8) :: r, head(WIDTH+4), one\ncommon /shared@/ head, one\nr=r+one\nend"

IMPLIED = """subroutine implied@(x,n,m,r)
implicit real(8) (a-h,o-z)
dimension x(0:n+1,0:m+1)
do 20 j=1,m
do 10 i=1,n
t=0.3d0*x(i,j-1)
x(i,j)=t
10 continue
20 continue
r=r+t+i+j
end
"""

# The translator never sees these.
UNSEEN = """
subroutine peek@(out)
use data@
real(wp) :: out
out=out+a(8,8)+c(2,m)+z(3,3)
end
subroutine touch@(x)
real(8) :: x(*)
x(1)=0
end
subroutine back@(x,y)
use data@
use code@
real(wp) :: x(0:n+1,0:m+1),y(0:n+1,0:m+1)
call k0(x,y)
y(2,2)=x(5,5)
end
"""


def expression(rng: random.Random) -> str:
    terms = [f"Y(i{rng.choice(['', '-1', '+1'])},j{rng.choice(['', '-1', '+1'])})" for _ in range(2)]
    return f"F*({terms[0]}{rng.choice('+-')}{terms[1]})+F*{rng.choice(['s', 'co(2)', 'abs(s)**2', 'co(t)'])}"
