//! Block reads of local memory, and what every builtin asks of the sub-group that calls it.

use super::blocks::numbered_memory;
use super::{Emulated, NAN};
use anygemm::Target;

/// Reads `words[args[1 + lane]..]`, counted in `uint`, with the builtin that `args[0]` picks.
fn local_reads(lanes: usize) -> String {
    format!(
        "KERNEL({lanes}) reads(__global uint* memory, __global uint* args, __global uint8* out) {{
           __local uint4 storage[64];
           __local uint* words = (__local uint*)storage;
           for (uint i = lane; i < 256; i += {lanes}) words[i] = memory[i];
           barrier(CLK_LOCAL_MEM_FENCE);
           const __local uint* p = words + args[1 + lane];
           const __local ushort* q = (const __local ushort*)p;
           if (args[0] == 0) out[lane].s0 = intel_sub_group_block_read(p);
           if (args[0] == 1) out[lane].s01 = intel_sub_group_block_read2(p);
           if (args[0] == 2) out[lane].s0123 = intel_sub_group_block_read4(p);
           if (args[0] == 3) out[lane] = intel_sub_group_block_read8(p);
           if (args[0] == 4) out[lane].s0 = intel_sub_group_block_read_us(q);
           if (args[0] == 5) out[lane].s01 = convert_uint2(intel_sub_group_block_read_us2(q));
           if (args[0] == 6) out[lane].s0123 = convert_uint4(intel_sub_group_block_read_us4(q));
           if (args[0] == 7) out[lane] = convert_uint8(intel_sub_group_block_read_us8(q));
         }}"
    )
}

#[test]
fn a_local_block_read_strides_by_the_sub_group_size() {
    for lanes in [8, 16] {
        let Some(program) = Emulated::new(Target::Dg2, &local_reads(lanes)) else { return };
        let mut memory = numbered_memory();
        for builtin in 0..8 {
            let (mut args, mut out) = ([vec![builtin], vec![4; lanes]].concat(), vec![0; 8 * lanes]);
            program.launch("reads", lanes, &mut [&mut memory, &mut args, &mut out]);
            let halves: &[u16] = bytemuck::cast_slice(&memory[4..]);
            let at = |index: usize| if builtin < 4 { memory[4 + index] } else { halves[index].into() };
            for (lane, got) in out.chunks(8).enumerate() {
                let expected: Vec<_> = (0..1 << (builtin % 4)).map(|i| at(lane + i * lanes)).collect();
                assert_eq!(got[..expected.len()], expected, "lane {lane} of {lanes}, builtin {builtin}");
            }
        }
        assert_eq!(program.report(), None);
    }
}

#[test]
fn a_local_block_read_needs_one_aligned_pointer_and_the_first_broken_rule_wins() {
    let Some(program) = Emulated::new(Target::ArlH, &local_reads(8)) else { return };
    let read_gives_nan = |offsets: [u32; 8]| {
        let (mut args, mut out) = ([&[3], &offsets[..]].concat(), [0; 64]);
        program.launch("reads", 8, &mut [&mut numbered_memory(), &mut args, &mut out]);
        assert_eq!(out, [NAN; 64]);
    };
    read_gives_nan([0, 0, 0, 0, 0, 4, 0, 0]);
    program.assert_broke("pointer must be uniform", 5);

    read_gives_nan([2; 8]);
    read_gives_nan([0, 0, 0, 0, 0, 4, 0, 0]);
    program.assert_broke("aligned to 16", 8);
    assert_eq!(program.report(), None, "a report clears the record");
}

#[test]
fn every_family_needs_a_whole_sub_group_of_the_right_size() {
    let families = [
        ("mad", "value = as_uint(intel_sub_group_f16_f16_matrix_mad_k16((short)0, (int8)0, 0.0f))"),
        ("block", "intel_sub_group_2d_block_read_32b_1r16x1c(out, 64, 1, 64, (int2)(0, 1), &value)"),
        ("local", "value = intel_sub_group_block_read((const __local uint*)zeros)"),
    ];
    let kernel = |(family, call): (&str, &str), lanes: u32| {
        format!(
            "KERNEL({lanes}) {family}_{lanes}(__global uint* out, __global uint* callers) {{
               __local uint4 zeros[16];
               zeros[lane] = 0;
               barrier(CLK_LOCAL_MEM_FENCE);
               uint value = 1;
               if (*callers >> lane & 1) {call};
               out[lane] = value;
             }}\n"
        )
    };
    let text: String = families.iter().flat_map(|&family| [kernel(family, 8), kernel(family, 16)]).collect();
    let Some(program) = Emulated::new(Target::Ptl, &text) else { return };
    for (family, _) in families {
        let run = |lanes: u32, items: usize, callers: u32| {
            let mut out = [2; 16];
            program.launch(&format!("{family}_{lanes}"), items, &mut [&mut out, &mut [callers]]);
            out
        };
        assert_eq!((run(16, 16, 0xffff), program.report()), ([0; 16], None), "{family}");

        assert_eq!(run(16, 12, 0xffff)[..12], [NAN; 12], "{family}");
        program.assert_broke("full sub-group", 12);
        for callers in [0x001f, 0xffe0] {
            run(16, 16, callers);
            program.assert_broke("diverged", 5);
        }
        if family != "local" {
            assert_eq!(run(8, 8, 0xffff)[..8], [NAN; 8], "{family}");
            program.assert_broke("sub-group size", 8);
        }
    }
}

#[test]
fn sub_groups_may_take_different_paths_beside_kernels_that_use_none() {
    let text = "
        __kernel void plain(__global uint* out) { out[get_global_id(0)] = get_global_id(0); }
        KERNEL(8) uneven(__global float* out) {
          float sum = lane;
          int ones = 0x3f803f80;
          for (uint i = 0; i < get_sub_group_id(); i++) {
            sum = intel_sub_group_bf16_bf16_matrix_mad_k16(ones, (int8)ones, sum);
          }
          barrier(CLK_LOCAL_MEM_FENCE);
          out[get_local_id(0)] = intel_sub_group_shuffle_xor(sum, 5u);
        }";
    let Some(program) = Emulated::new(Target::Dg2, text) else { return };
    let mut out = [0; 32];
    program.launch("plain", 32, &mut [&mut out]);
    assert_eq!(out, std::array::from_fn(|item| item as u32));
    program.launch("uneven", 32, &mut [&mut out]);
    assert_eq!(out.map(f32::from_bits), std::array::from_fn(|item| (item / 8 * 16 + ((item % 8) ^ 5)) as f32));
    assert_eq!(program.report(), None);
}
