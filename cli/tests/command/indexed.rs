//! Gathers, groups and pointer arrays in each command.

use crate::files::{bytes, f32s, integers, npy, npy_of};
use crate::harness::{Folder, devices, has, run};

/// A 3×2 table, and a B that gives each of its rows as two digits and as their sum.
fn folder(indices: &[u8]) -> Folder {
    let folder = Folder::new();
    folder.write("a.npy", npy(&[3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])).write("i.npy", indices);
    folder.write("b.npy", npy(&[2, 2], &[10.0, 1.0, 1.0, 1.0])).write("v.npy", npy(&[2], &[10.0, 1.0]));
    folder
}

#[test]
fn multiply_gathers_rows_and_counts_negative_indices_from_the_end() {
    let folder = folder(&integers("<i8", &[4], &[-1, 0, 1, -3]));
    for device in devices() {
        let d = folder.product(&format!("a.npy b.npy --gather-rows i.npy --device {device}"));
        assert_eq!(d, f32s(&[4, 2], &[56.0, 11.0, 12.0, 3.0, 34.0, 7.0, 12.0, 3.0]));
    }
}

#[test]
fn a_mask_chooses_rows_and_an_index_without_axes_leaves_a_vector() {
    let cases = [
        (integers("|b1", &[3], &[255, 0, 1]), f32s(&[2, 2], &[12.0, 3.0, 56.0, 11.0])),
        (integers("|b1", &[3], &[0; 3]), f32s(&[0, 2], &[])),
        (integers("|i1", &[], &[-2]), f32s(&[2], &[34.0, 7.0])),
    ];
    for (indices, expected) in cases {
        assert_eq!(folder(&indices).product("a.npy b.npy --gather-rows i.npy"), expected);
    }
}

#[test]
fn indices_of_any_integer_type_and_order_have_batch_axes_and_meet_a_vector() {
    let narrow = npy_of(">u2", false, "2, 2", &bytes(&[2.0, 0.0, 1.0, 1.0], |index| (index as u16).to_be_bytes()));
    for indices in [narrow, npy_of("<i8", true, "2, 2", bytemuck::cast_slice(&[2_i64, 1, 0, 1]))] {
        let d = folder(&indices).product("a.npy v.npy --gather-rows i.npy --epilogue acc+1");
        assert_eq!(d, f32s(&[2, 2], &[57.0, 13.0, 35.0, 35.0]));
    }
}

#[test]
fn what_cannot_be_gathered_is_refused() {
    let refused = |indices: &[u8], operands: &str, texts: &[&str]| {
        folder(indices).refuses(&format!("{operands} --gather-rows i.npy"), texts);
    };
    refused(&npy(&[1], &[0.0]), "a.npy b.npy", &["holds f32", "integers"]);
    refused(&integers("<i8", &[2], &[0, 3]), "a.npy b.npy", &["the index 3 at [1]", "A has 3 rows", "-3 to 2"]);
    refused(&integers("<i8", &[1], &[-4]), "a.npy b.npy", &["the index -4"]);
    refused(&integers("<u8", &[1], &[u64::MAX.into()]), "a.npy b.npy", &["the index 18446744073709551615"]);
    refused(&integers("|b1", &[2], &[1, 0]), "a.npy b.npy", &["the mask i.npy is 2", "3 rows"]);
    refused(&integers("<i8", &[1], &[0]), "v.npy b.npy", &["A is a vector"]);
    refused(&integers("<i8", &[1], &[0]), "a.npy b.npy --sparse a", &["--sparse a"]);
}

#[test]
fn each_way_of_addressing_is_verified_small_and_large_and_in_each_order() {
    let sizes = ["5,6,7,1,rc,0,0", "9,6,7,3,cr,3,2", "0,6,7,2,rc,0,0", "5,6,0,2,cc,0,0", "130,264,256,4,rr,1,-1"];
    let rows = ["gather", "grouped", "pointers"].map(|op| sizes.map(|sizes| format!("{op},{sizes}\n")).concat());
    let folder = Folder::new();
    folder.write("s.csv", format!("op,m,n,k,batch,layout,pad_a,beta\n{}", rows.concat()));
    let stdout = folder.run("verify --suite s.csv --device cpu").succeeds().stdout;
    assert_eq!(stdout, "15 passed, 0 failed, 0 skipped, of 15 cases\n");
}

#[test]
fn pointers_into_opencl_buffers_are_skipped() {
    if has("opencl") {
        run("verify 8x8x8 --op pointers --device opencl").exits(2, &["no case could run"]);
    }
}

#[test]
fn emit_prints_another_kernel_for_a_gather_and_for_groups() {
    let kernel = |op| run(&format!("emit 64x64x64 --batch 4 --op {op} --target sm_80")).succeeds().stdout;
    let [plain, gather, grouped] = ["plain", "gather", "grouped"].map(kernel);
    assert!(plain != gather && plain != grouped && gather != grouped);
    run("emit 64x64x64 --batch 4 --op pointers --target sm_80").exits(2, &["pointers"]);
}
