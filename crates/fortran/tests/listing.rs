//! What the translator takes, and the reasons that it gives for the rest. `random_programs.py` tests the results.

use std::path::PathBuf;

use khumbu_fortran::{Options, Translation, translate};

fn translated(name: &str, text: &[u8]) -> Translation {
    let folder = tempfile::tempdir().unwrap();
    let path: PathBuf = folder.path().join(name);
    std::fs::write(&path, text).unwrap();
    std::fs::write(folder.path().join("sizes.inc"), "      parameter (n=500)\n").unwrap();
    translate(&[path], &Options::default()).unwrap()
}

fn listing(name: &str, text: &str) -> String {
    let entries = translated(name, text.as_bytes()).listing;
    let line = |entry: &khumbu_fortran::Entry| {
        format!("{}: {}: {}", entry.line, entry.outcome.words().0, entry.outcome.words().1)
    };
    Vec::from_iter(entries.iter().map(line)).join("\n")
}

/// A subroutine whose nest starts on line 4.
fn nest(declarations: &str, body: &str) -> String {
    let start = "subroutine s(a, b, n, x)\nreal :: a(n, n), b(n, n)";
    listing("s.f90", &format!("{start}\n{declarations}\ndo j = 2, n\ndo i = 2, n\n{body}\nend do\nend do\nend"))
}

#[test]
fn each_nest_has_its_reach_or_a_reason() {
    let cases = [
        ("", "a(i,j) = b(i-1,j) + b(i,j+2)", "4: deferred: reads b(:,j:j+2); writes a(:,j)"),
        ("", "k = j-1; if (b(i,j) > 0) k = j+1; a(i,j) = b(i,k)", "4: deferred: reads b(:,j-1:j+1); writes a(:,j)"),
        ("", "a(i,j) = b(1,min(j+1,n))", "4: deferred: reads b(1,~j); writes a(:,j)"),
        ("real w(2)", "do k=1,2; w(k)=b(i,j); end do; a(i,j)=w(1)+w(2)", "4: deferred: reads b(:,j); writes a(:,j)"),
        ("real w(2)", "w(1) = b(i,j); a(i,j) = w(2)", "4: deferred: reads w(2), b(:,j); writes w(1), a(:,j)"),
        ("", "x = x + a(i,j)", "4: deferred: reads a(:,j); runs the queue, as later code may need x"),
        ("common i, j", "a(i,j) = 1", "4: deferred: writes a(:,j)"),
        (
            "common i",
            "a(i,j) = 1; if (x > 0) exit",
            "4: deferred: writes a(:,j); runs the queue, as later code may need i",
        ),
        ("", "call f(a(i,j)); a(i,j) = 1", "4: left: it calls f (line 6)"),
        ("", "a(i,j) = 1; if (x > 0) return", "4: left: it has a jump (line 6)"),
        (
            "",
            "a(i,j) = b(i,j)**x",
            "4: left: it has a power whose last bit may depend on how the loop is compiled (line 6)",
        ),
        ("pointer x", "a(i,j) = x", "4: left: x may change under another name (line 6)"),
        ("equivalence (y, z)", "a(i,j) = 1", "3: not translated: s, as `equivalence (y, z)` is not translated"),
        ("!$acc kernels", "a(i,j) = 1", "3: not translated: s, as it has a directive for offloading"),
        ("!$omp target", "a(i,j) = 1", "3: not translated: s, as it has a directive for offloading"),
        (
            "!$omp parallel\nblock\nend block",
            "a(i,j) = 1",
            "4: not translated: s, as a BLOCK follows an OpenMP directive",
        ),
        ("!$omp task", "a(i,j) = 1", "3: not translated: s, as OpenMP's `task` is not translated"),
        ("include 'lost.h'", "a(i,j) = 1", "3: not translated: s, as lost.h was not found; give its folder with -I"),
        ("#define F(x) x", "a(i,j) = F(1)", "6: not translated: s, as F is a macro; preprocess the file first"),
        ("intrinsic int; include 'omp_lib.h'", "a(i,j) = int(x)", "4: deferred: writes a(:,j)"),
        (
            "integer l(n)",
            "a(i,j) = b(i,j+l(n)) + b(i,l(j))",
            "4: deferred: reads b(:,:), b(:,~j), l(:), l(j); writes a(:,j)",
        ),
        ("kind = 2", "a(i,j) = 1", "2: not translated: s, as it has its own kind, which hides the intrinsic function"),
        (
            "call int(a)",
            "a(i,j) = 1",
            "2: not translated: s, as it has its own int, which hides the intrinsic function",
        ),
        ("interfaces: do k=1,2; end do interfaces", "a(i,j) = 1", "4: deferred: writes a(:,j)"),
        ("/* A comment\nof C's */", "a(i,j) = 1", "5: deferred: writes a(:,j)"),
        ("", "a(i,j) = int(x, kind=4)", "4: deferred: writes a(:,j)"),
        ("l = size([integer ::])", "a(i,j) = 1", "4: deferred: writes a(:,j)"),
        ("#define DT 0.5", "a(i,j) = dt*DT", "1: not translated: this file, as DT is both a macro and a variable"),
        ("#define DT 0.5", "a(i,j) = DT; print *, 'dt'", "4: left: it has `print *, 'dt'` (line 6)"),
        ("real, save :: c[*]", "a(i,j) = 1", "3: not translated: the whole program, as it has a coarray"),
        ("call mpi_win_fence(0, k, l)", "a(i,j) = 1", "3: not translated: the whole program, as it has one-sided MPI"),
    ];
    for (declarations, body, expected) in cases {
        assert_eq!(nest(declarations, body), expected, "{declarations} / {body}");
    }
}

#[test]
fn a_macro_that_changes_its_value_is_no_constant() {
    let text = "#define C 2.0\nreal u(999)\nu=C\nend\n#define C 3.0";
    assert!(listing("p.F90", text).ends_with("C is a macro; preprocess the file first"));
}

#[test]
fn a_subroutine_that_is_called_for_each_particle_gets_no_guards() {
    let has_guards = |more: &str| {
        let push = format!("subroutine push(p)\ninteger p\nx(p)=x(p)+1\n{more}\nend subroutine");
        let text = format!("real x(999)\ndo i=1,999\ncall push(i)\nend do\ncontains\n{push}\nend");
        String::from_utf8_lossy(&translated("p.f90", text.as_bytes()).files[0]).contains("call khumbu_guard(x(p)")
    };
    assert!(!has_guards("") && has_guards("call mpi_wait(k, l, m)"));
}

#[test]
fn a_caller_that_expects_no_nests_lets_none_stay_queued() {
    let is_allowed = |more: &str| {
        let text = format!("subroutine a\ncall b\nend\nsubroutine b\ncommon x(999)\nx(1)=0\n{more}\nend");
        String::from_utf8_lossy(&translated("p.f90", text.as_bytes()).files[0]).contains("(khumbu_1)\n#")
    };
    assert!(!is_allowed("") && is_allowed("x=1"));
}

#[test]
fn the_nests_of_a_column_are_left_but_not_those_of_a_block() {
    let program = |shape: &str| {
        let column = format!("subroutine s(i,j)\ninteger i,j\nx({shape})=i+j\nend subroutine");
        listing(
            "p.f90",
            &format!("real x(99,99)\ndo j=1,n\ndo i=1,n\ncall s(i,j)\nend do\nend do\ncontains\n{column}\nend"),
        )
    };
    assert_eq!(program(":,1"), "10: left: its procedure is called for each column of a grid");
    assert_eq!(program(":,:"), "10: deferred: writes x(:,~k)");

    let function = "function f(q)\nreal q(m), f(m)\nf=2*q\nend";
    let text = format!(
        "real x(99,99), q(4)\ndo j=1,n\ndo i=1,n\nq=f(q)\nx(i,j)=q(1)\nend do\nend do\ncontains\n{function}\nend"
    );
    assert!(listing("p.f90", &text).ends_with("11: left: its procedure is called for each column of a grid"));
}

#[test]
fn a_record_of_each_step_hides_no_nest_of_the_time_loop() {
    let program = |record: &str, step: &str| {
        let text =
            format!("real u(99,99), r(999), s(999,2)\ndo n=1,999\n{step}\nprint *, n\n{record}=u(5,5)\nend do\nend");
        listing("p.f90", &text).matches("deferred").count()
    };
    assert_eq!(program("r(n)", "u=2*u"), 1);
    assert_eq!(program("s(n,1)", "do j=1,99; do i=1,99; u(i,j)=i; end do; end do; u(1,:)=0"), 2);
}

#[test]
fn only_an_operator_for_numbers_stops_the_translation() {
    let program = |kind: &str| {
        let module = "module m\ninterface operator(*)\nmodule procedure f\nend interface\ncontains";
        listing("m.f90", &format!("{module}\nfunction f(a,x)\n{kind} a(:,:)\nreal x(:)\nend function\nend"))
    };
    assert_eq!(program("type(t)"), "");
    assert_eq!(program("real"), "3: not translated: the whole program, as it has an operator of its own for numbers");
}

#[test]
fn no_code_goes_before_a_statement_function() {
    let unseen = listing("p.f90", "use other\nreal u(999)\nf(x)=x*x\nu=1\nend");
    assert_eq!(unseen, "3: not translated: this unit, as `f(x)=x*x` is not translated");
    let text = translated("p.f90", b"real u(999)\ncharacter c\nc(k)=char(k)\nu=1\nprint *, c(65)\nend").files.remove(0);
    let place = |part: &[u8]| text.windows(part.len()).position(|window| window == part).unwrap();
    assert!(place(b"c(k)=") < place(b"khumbu_active/=0"));
}

#[test]
fn a_header_beside_the_source_is_copied_without_what_the_preprocessor_would_misread() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("mpif.h"), "parameter (mpi_comm_world=0) ! runs/*.nml\n! C:\\\n").unwrap();
    std::fs::write(folder.path().join("p.f90"), "include 'mpif.h'\nend\n").unwrap();
    let files = translate(&[folder.path().join("p.f90")], &Options::default()).unwrap().files;
    assert!(String::from_utf8_lossy(&files[0]).contains("mpi_comm_world=0) ! runs\n! C:\n"));
}

#[test]
fn a_hosts_variable_is_private_unless_some_procedure_may_read_it_first() {
    let program = |host: &str| {
        let inner = "subroutine s\ndo i=1,999\nt=a(i); a(i)=t*t\nend do\nend subroutine";
        listing("p.f90", &format!("real a(999), t\ninteger i\n{host}\ncontains\n{inner}\nend"))
    };
    assert_eq!(program("call s; t=1; print *, t"), "6: deferred: reads a(i); writes a(i)");
    assert!(program("t=1; call s; print *, t").ends_with("later code may need t"));
}

#[test]
fn an_unseen_module_may_hide_any_name() {
    let text =
        "module m\nreal a(999)\ncontains\nsubroutine s\nuse other\ninteger i\ndo i=1,999\na(i)=1\nend do\nend\nend";
    assert_eq!(listing("m.f90", text), "7: left: the declaration of a was not seen (line 8)");
}

#[test]
fn a_kind_may_come_from_an_unseen_module_and_a_choice_from_an_enumeration() {
    let module = "module m\nuse kinds, only: wp => dp\nenum, bind(c)\nenumerator upwind\nend enum\nend";
    let text = format!("{module}\nuse m\nreal(wp) u(999)\nu=upwind*2._wp\nend");
    let body = String::from_utf8(translated("p.f90", text.as_bytes()).files.remove(0)).unwrap();
    assert!(body.contains("use kinds, only: wp => dp\n# 9") && body.contains("use m, only: upwind => upwind"));
}

#[test]
fn a_name_that_only_some_builds_export_is_the_only_one_in_doubt() {
    let text =
        "module m\nreal a(999), b(999)\n#ifdef A\nprivate b\n#endif\nend\nuse m\na=1\ndo i=1,999\nb(i)=1\nend do\nend";
    assert_eq!(
        listing("m.F90", text),
        "8: deferred: writes a(~k)\n9: left: the declaration of b was not seen (line 10)"
    );
}

#[test]
fn fixed_form_ignores_blanks_and_card_numbers() {
    let line = format!("{:72}CARD0010", "      DO 1 0 J=1,N");
    let text = format!(
        "      INCLUDE 'sizes.inc'\nC note\n      COMMON /C/ A(N,N)\n{line}\n\tDO10I=1,N\n   10 A(I,\n     1J)=0\n      END"
    );
    assert_eq!(listing("old.f", &text), "4: deferred: writes a(:,j)");
    let long = listing("old.f", &text.replace("CARD0010", "-1"));
    assert!(long.starts_with("4: not translated: this file, as a line goes past column 72"), "{long}");
}

#[test]
fn a_string_that_is_written_anew_gains_no_blank_between_its_lines() {
    let text = translated("p.f90", b"real u(999)\nu=1\nif (k>0) print *, 'a &\n  b', u(1)\nend").files.remove(0);
    assert!(String::from_utf8_lossy(&text).contains("print *, 'a b', u(1)"));
}

#[test]
fn what_is_not_translated_keeps_its_bytes() {
    let text = b"\xef\xbb\xbfprint *, 'caf\xe9'\r\nend\r\n";
    assert!(translated("a.f90", text).files[0].ends_with(b"a.f90\"\nprint *, 'caf\xe9'\nend\n"));
}

#[test]
fn no_damage_to_a_source_makes_it_panic() {
    let text = b"module m\ntype t\nreal,allocatable::u(:,:)\nend type\ninteger,parameter::n=99\ncontains\nsubroutine s(g,a)\n\
        type(t)::g;real a(n,n),w(2)\n#ifdef A\n!$omp parallel do\ndo 1 j=1,n,2\ndo 1 i=1,n\nw(1)=2.**2\n1 g%u(i,j)=w(1)*size(a,1)\n#endif\n\
        a(1:n,:)=max(a,1.)\nx:do while(a(1,1)>0)\nif(a(2,2)>0)call s(g,&\n&a)\nend do x\nselect case(n)\ncase(1)\nprint*,'a'\nend select\nend\nend\n";
    for at in 0..text.len() {
        for other in [&b""[..], b"\n", b"(", b"\xe9"] {
            translated(["a.F90", "a.F"][at % 7 / 6], &[&text[..at], other, &text[at + 1..]].concat());
        }
        translated("a.f90", &text[..at]);
    }
}
