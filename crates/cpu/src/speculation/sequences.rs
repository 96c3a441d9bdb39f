//! The mitigation sequences around VM entry and exit, as assembly text: no compiled code may run
//! there.
//!
//! Both macros expand to one template argument of `asm!` or `naked_asm!`, in Intel syntax.
//! - The first operand names a [`Mitigations`](super::Mitigations) word: `"r8d"`,
//!   `"dword ptr [rsp + 8]"` or `"{word:e}"`.
//! - The second names 64 bits that hold the guest's SPEC_CTRL while the host runs, such as
//!   `"qword ptr [rsp + 16]"`. Only `LEGACY_IBRS` uses them. No plan for AMD has that, so AMD-V
//!   leaves this operand out, and VT-x must not.
//! - **They change the arithmetic flags and no register.** They use up to 128 bytes below RSP, so
//!   the block cannot be `nostack`, and the local labels 7700 to 7799.
//! - With none of their bits set, each is one test and one branch.

/// After an exit, once the guest's registers are saved and cleared, and before any `ret` or
/// indirect branch: the return-stack refill, legacy IBRS and the branch-history clear.
///
/// Takes a `Mitigations` word's operand and, on VT-x, one of 64 bits that receives the guest's
/// SPEC_CTRL under legacy IBRS. Changes only flags and 128 bytes below RSP; uses labels from 7700.
///
/// The branch that skips it all is itself predicted. What runs speculatively past it runs in the
/// guest's own address space, since a move to CR3 serializes.
///
/// ```
/// use hardtack_cpu::speculation::{Mitigations, after_exit};
///
/// let mitigations = Mitigations::REFILL_RETURNS.bits();
/// // SAFETY: the refill changes only flags and the stack below RSP.
/// unsafe { core::arch::asm!(after_exit!("{word:e}"), word = in(reg) mitigations) };
/// ```
#[macro_export]
macro_rules! after_exit {
    ($mitigations:expr $(, $spec_ctrl:expr)?) => { concat!(
        $crate::unless_mitigation!($mitigations, 7709:
            REFILL_RETURNS REFILL_ONE_RETURN LEGACY_IBRS CLEAR_HISTORY CLEAR_LONG_HISTORY),

        $crate::unless_mitigation!($mitigations, 7702: REFILL_RETURNS),
        $crate::refill_returns!(),
        "7702:\n",
        $crate::unless_mitigation!($mitigations, 7708:
            REFILL_ONE_RETURN LEGACY_IBRS CLEAR_HISTORY CLEAR_LONG_HISTORY),

        // The call has to retire before any return, those of the history clear included.
        $crate::unless_mitigation!($mitigations, 7704: REFILL_ONE_RETURN),
        "call 7703f; int3\n",
        "7703: add rsp, 8; lfence\n",
        "7704:\n",

        // It is the write that counts, so it is made even if the guest left IBRS set.
        $(
            $crate::unless_mitigation!($mitigations, 7705: LEGACY_IBRS),
            "push rax; push rax; push rcx; push rdx\n",
            "mov ecx, 0x48; rdmsr; mov [rsp + 24], rax\n",
            "mov eax, 1; xor edx, edx; wrmsr\n",
            "pop rdx; pop rcx; pop rax; pop ", $spec_ctrl, "\n",
            "7705:\n",
        )?

        // Intel's "Branch History Injection" guidance: 5 nested calls of 5 rounds of jumps, or 12
        // of 7. The calls keep the loop stream detector from hiding the jumps.
        $crate::unless_mitigation!($mitigations, 7708: CLEAR_HISTORY CLEAR_LONG_HISTORY),
        "test ", $mitigations, ", ", $crate::mitigation_bit!(CLEAR_LONG_HISTORY), "\n",
        "push rax; push rcx; push rdx\n",
        "mov ecx, 5; mov edx, 5; jz 7720f\n",
        "mov ecx, 12; mov edx, 7\n",
        "7720: call 7721f; jmp 7725f\n",
        ".balign 64, 0xcc\n",
        "7721: call 7722f; ret\n",
        ".balign 64, 0xcc\n",
        "7722: mov eax, edx\n",
        "7723: jmp 7724f; int3\n",
        "7724: dec eax; jnz 7723b\n",
        "dec ecx; jnz 7721b\n",
        "ret; int3\n",
        "7725: pop rdx; pop rcx; pop rax\n",

        "7708: lfence\n",
        "7709:\n",
    ) };
}

/// The last thing before VMRUN, VMLAUNCH or VMRESUME, with the guest's registers loaded: the
/// guest's SPEC_CTRL under legacy IBRS, the divider clear and VERW.
///
/// Takes the operands of [`after_exit!`](crate::after_exit). Changes only flags and 32 bytes below
/// RSP; uses labels from 7700. The guest's SPEC_CTRL must be a value that the CPU takes. If the
/// entry then fails, `after_exit!` must follow all the same.
#[macro_export]
macro_rules! before_entry {
    ($mitigations:expr $(, $spec_ctrl:expr)?) => { concat!(
        $crate::unless_mitigation!($mitigations, 7739: LEGACY_IBRS CLEAR_DIVIDER VERW),

        $(
            $crate::unless_mitigation!($mitigations, 7732: LEGACY_IBRS),
            "push ", $spec_ctrl, "; push rax; push rcx; push rdx\n",
            "mov ecx, 0x48; mov eax, [rsp + 24]; xor edx, edx; wrmsr\n",
            "pop rdx; pop rcx; pop rax; add rsp, 8\n",
            "7732:\n",
        )?

        $crate::unless_mitigation!($mitigations, 7733: CLEAR_DIVIDER),
        "push rax; push rdx; push 1\n",
        "xor eax, eax; xor edx, edx; div dword ptr [rsp]\n",
        "add rsp, 8; pop rdx; pop rax\n",
        "7733:\n",

        // Only the memory form clears buffers. Any selector does; a writable segment's is fastest.
        $crate::unless_mitigation!($mitigations, 7739: VERW),
        "sub rsp, 8; mov word ptr [rsp], ss; verw word ptr [rsp]; add rsp, 8\n",
        "7739:\n",
    ) };
}

/// Jumps ahead to a label if none of the named mitigations is on.
#[doc(hidden)]
#[macro_export]
macro_rules! unless_mitigation {
    ($mitigations:expr, $label:literal: $($name:ident)+) => { concat!(
        "test ", $mitigations, ", 0", $(" + ", $crate::mitigation_bit!($name),)+ "; jz ", $label, "f\n",
    ) };
}

/// 32 calls that never return, each followed by a trap for the return that speculates to it. An
/// LFENCE must follow, so that they retire before any return.
#[doc(hidden)]
#[macro_export]
macro_rules! refill_returns {
    () => {
        concat!(
            ".rept 2\n",
            ".rept 16\n call 7710f; int3\n 7710:\n .endr\n",
            "add rsp, 16 * 8\n",
            ".endr\n",
        )
    };
}

#[cfg(test)]
mod tests;
