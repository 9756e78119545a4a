"""Each benchmark prints its figures as Markdown tables."""

import argparse
import json
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import audit_cost
import bucket as object_storage
import chaos as faults
import chat_data
import experts
import families as newer_families
import fine_tuning
import goodput as restarts
import gpu_speed
import held_worker
import one_process
import optimizers
import per_op
import planner
import preparation
import real_weights
import recovery as real_size
import scaling
import serving
import shared_pool
import thermal_plant
import trl
import watching
from contenders import GRAPPE, ROOT, Job, read_json_lines, run_grappe
from racing import print_table, race, torch_in
from shapes import CPU_SHAPES, FAMILY_SHAPES, SHAPES, SPARSE_SHAPES


def single(args: argparse.Namespace) -> None:
    """One process against the fastest PyTorch: eager or compiled, MKL or OpenBLAS, fp32 or bf16."""
    names = args.shapes or CPU_SHAPES
    for rows in one_process.against_pytorch(names, args.threads, args.rounds, args.baselines):
        print_table(rows)
        print()


def packed(args: argparse.Namespace) -> None:
    """Packed records of about 100 tokens against short sequences of text."""
    names = args.shapes or CPU_SHAPES
    print_table([one_process.packed_row(name, args.threads, args.rounds) for name in names])


def busy(args: argparse.Namespace) -> None:
    """Two threads against one, beside processes that keep the cores busy."""
    names = args.shapes or ["tiny", "small"]
    print_table(
        [one_process.busy_row(name, count, args.rounds) for name in names for count in (1, 8)]
    )


def ops(args: argparse.Namespace) -> None:
    """Each op's time against its floor: operations over the peak, or bytes over the bandwidth."""
    for precision in one_process.precisions():
        peak = one_process.fma_peak(args.threads, precision)
        for name in args.shapes or CPU_SHAPES:
            print_table(per_op.table(name, "cpu", args.threads, precision, peak))
            print()


def memory(args: argparse.Namespace) -> None:
    """Peak memory at ten times the length, and at ten times the steps."""
    rows = []
    for length, steps in ((1024, 2), (10240, 2), (1024, 20), (1024, 200)):
        job = Job("long", steps - 1, args.threads, warmup_steps=1, length=length)
        peak = f"{run_grappe(job).peak_bytes / 1e6:,.1f}"
        rows.append({"length": f"{length:,}", "steps": str(steps), "peak MB": peak})
    print_table(rows)


def parallel(args: argparse.Namespace) -> None:
    """Two one-thread workers against one, and against DDP on Gloo, in fp32."""
    rows = []
    for name in args.shapes or ["small", "135M"]:
        two = Job(
            name,
            max(4, SHAPES[name].timed_steps // 2),
            threads=1,
            workers=2,
            micro_batches=2,
        )
        results = race(
            {
                "one worker": (run_grappe, replace(two, workers=1)),
                "two workers": (run_grappe, two),
                "DDP": (torch_in("ddp"), two),
            },
            args.rounds,
        )
        speed = {key: result.tokens_per_s for key, result in results.items()}
        rows.append(
            {
                "shape": name,
                **{f"{key} tokens/s": f"{value:,.1f}" for key, value in speed.items()},
                "of twice one": f"{speed['two workers'] / speed['one worker'] / 2:.0%}",
                "over DDP": f"{speed['two workers'] / speed['DDP']:.2f}",
            }
        )
    print_table(rows)


def exact(args: argparse.Namespace) -> None:
    """What exact mode costs."""
    rows = []
    for name in args.shapes or ["135M"]:
        plain = Job(name, SHAPES[name].timed_steps, args.threads)
        fixed = replace(plain, settings={"train.exact": "true"})
        results = race({"plain": (run_grappe, plain), "exact": (run_grappe, fixed)}, args.rounds)
        rows.append(
            {
                "shape": name,
                **{f"{key} tokens/s": f"{r.tokens_per_s:,.1f}" for key, r in results.items()},
                "cost": f"{results['plain'].tokens_per_s / results['exact'].tokens_per_s - 1:.1%}",
                "peak GB": " / ".join(f"{r.peak_bytes / 1e9:.2f}" for r in results.values()),
            }
        )
    print_table(rows)


def sparse(args: argparse.Namespace) -> None:
    """Mixtures of experts against the fastest transformers, and against dense models."""
    names = args.shapes or SPARSE_SHAPES
    print_table(
        [experts.speed_row(name, args.threads, args.rounds, args.baselines) for name in names]
    )


def balance(_: argparse.Namespace) -> None:
    """The experts' load at the end of examples/moe.toml, with balancing and without."""
    print_table([experts.balance_row(kind) for kind in ("loss", "none")])


def granite(_: argparse.Namespace) -> None:
    """A published mixture of experts: loss and greedy text against transformers, and LoRA."""
    print_table(experts.granite_rows())


def spread(_: argparse.Namespace) -> None:
    """Each worker's memory under expert parallelism and under context parallelism."""
    print_table(experts.memory_rows())


def gpu(args: argparse.Namespace) -> None:
    """One GPU in bf16 against torch.compile, and on packed records."""
    shapes = args.shapes or ["0.5B"]
    print_table([gpu_speed.row(name, "cuda", args.threads, args.rounds) for name in shapes])


def bytes_sent(trace: Path) -> int:
    """By two workers in one traced step. Each sends half an operand, and twice in an all-reduce."""
    events = json.loads(trace.read_text())["traceEvents"]
    return sum(
        event["args"]["bytes"] * (2 if event["name"].startswith("all_reduce") else 1)
        for event in events
        if event.get("cat") == "collective" and event["pid"] == 1
    )


def diloco(_: argparse.Namespace) -> None:
    """The demo on two workers, without DiLoCo and with it: traffic and held-out loss."""
    rows = []
    for every in (1, 50):
        with tempfile.TemporaryDirectory() as folder:
            command = [str(GRAPPE), "train", str(ROOT / "examples/demo.toml"), "--workers", "2"]
            for setting in (
                f"run.dir={json.dumps(folder)}",
                "run.device=cpu",
                f"parallel.sync_every={every}",
                "observe.trace_steps=[49, 50]",
            ):
                command += ["--set", setting]
            subprocess.run(command, check=True)
            inner, outer = map(bytes_sent, sorted(Path(folder).glob("traces/*")))
            steps = len(read_json_lines(Path(folder) / "metrics.jsonl"))
            sent = steps * inner + steps // 50 * (outer - inner)
            events = read_json_lines(Path(folder) / "events.jsonl")
        loss = [event["loss"] for event in events if event["kind"] == "eval"][-1]
        rows.append(
            {
                "sync_every": str(every),
                "MB sent": f"{sent / 1e6:,.0f}",
                "held-out loss": f"{loss:.3f}",
            }
        )
    print_table(rows)


def chaos(args: argparse.Namespace) -> None:
    """Random faults and outages on three machines: time to recover, and the hash. Needs root."""
    for rows in faults.tables(args.faults, args.seed, args.crashes_only):
        print_table(rows)
        print()


def goodput(args: argparse.Namespace) -> None:
    """One worker of two is killed every 30 s: against torchrun with restarts."""
    print_table(restarts.table(args.kills))


def recovery(args: argparse.Namespace) -> None:
    """A worker is killed every 60 s at 100M parameters: delay, lost steps, goodput and memory."""
    print_table([real_size.row(workers, args.kills) for workers in (2, 4)])


def scale(args: argparse.Namespace) -> None:
    """From 16 to 256 workers: descriptors, and the CPU time of a start and of a recovery."""
    print_table(scaling.table(args.rounds))


def bucket(args: argparse.Namespace) -> None:
    """The time to the first step on tokens in MinIO, and on ten times as many."""
    print_table(object_storage.table(args.rounds))


def straggler(args: argparse.Namespace) -> None:
    """One worker of two is held to a third of its speed, and released."""
    print_table([held_worker.row() for _ in range(args.rounds)])


def audit(_: argparse.Namespace) -> None:
    """The time that the checks for wrong numbers take, and their false alarms."""
    print_table(audit_cost.table())


def power(_: argparse.Namespace) -> None:
    """The governor, with real workers and a simulated thermal plant behind the sensors."""
    print_table(thermal_plant.table())


def pool(_: argparse.Namespace) -> None:
    """Two teams on a four-node Slurm: how much of the nodes' time is used. Needs root."""
    print_table([shared_pool.row()])


def chat(args: argparse.Namespace) -> None:
    """Rendering and tokenizing conversations, against transformers."""
    print_table(chat_data.speed_table(Path(trl.__file__).parent / "chat_templates", args.rounds))


def defaults(_: argparse.Namespace) -> None:
    """The README's fine-tuning run, at the default learning rate and at higher ones."""
    print_table(chat_data.quality_table())


def lora(args: argparse.Namespace) -> None:
    """LoRA on SmolLM2-360M-Instruct, against transformers with PEFT on the same records."""
    print_table(fine_tuning.lora_table(args.threads, args.rounds))


def dpo(args: argparse.Namespace) -> None:
    """DPO on SmolLM2-135M-Instruct, against TRL on the same pairs."""
    print_table(fine_tuning.dpo_table(args.threads, args.rounds))


def narrow(_: argparse.Namespace) -> None:
    """The held-out loss with NF4 weights and with narrow moments, against full precision."""
    print_table(fine_tuning.quality_table())


def frozen(_: argparse.Namespace) -> None:
    """Planned memory against measured, for each way of fine-tuning and for QLoRA on 3B."""
    print_table(fine_tuning.memory_table())


def prepare(args: argparse.Namespace) -> None:
    """Tokenizing a corpus, and one of ten times its size: against Hugging Face's tokenizers."""
    print_table(preparation.table(args.rounds))


def plan(args: argparse.Namespace) -> None:
    """Planned memory and time against measured ones, and against published results."""
    for rows in planner.tables(args.rounds):
        print_table(rows)
        print()


def watch(args: argparse.Namespace) -> None:
    """What metrics and the page cost; the page at a million steps and a thousand workers."""
    print_table(watching.cost_table(args.rounds))
    print()
    print_table([watching.large_row()])


def families(args: argparse.Namespace) -> None:
    """Gemma 3 and Qwen3.5 against the fastest transformers."""
    names = args.shapes or FAMILY_SHAPES
    print_table(
        [
            newer_families.speed_row(name, args.threads, args.rounds, args.baselines)
            for name in names
        ]
    )


def linear(args: argparse.Namespace) -> None:
    """The time and memory of linear attention's layers, up to ten times the length."""
    print_table(newer_families.growth_rows(args.threads))


def smollm3(_: argparse.Namespace) -> None:
    """SmolLM3-3B's loss and greedy text against transformers. It needs 15 GB of memory."""
    print_table([real_weights.loss_and_greedy_text("HuggingFaceTB/SmolLM3-3B")])


def muon(args: argparse.Namespace) -> None:
    """The time to AdamW's final held-out loss, with each optimizer's rate swept."""
    print_table(optimizers.table(args.rounds))


def serve(args: argparse.Namespace) -> None:
    """Tokens a second for one client and for sixteen, against llama-server."""
    print_table(serving.table(args.threads, args.rounds))


def main() -> None:
    speed = (single, ops, packed, busy, memory, parallel, exact, diloco, gpu, muon, serve)
    data = (prepare, bucket, chat, defaults, plan)
    tuning = (lora, dpo, narrow, frozen)
    models = (sparse, balance, granite, spread, families, linear, smollm3)
    care = (chaos, goodput, recovery, scale, straggler, audit, power, pool, watch)
    benchmarks = {run.__name__: run for run in speed + data + tuning + models + care}
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog="\n".join(f"{name:9} {run.__doc__}" for name, run in benchmarks.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("benchmark", nargs="?", default="single", choices=benchmarks)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES)
    parser.add_argument("--baselines", nargs="+", help='only these, such as "eager, MKL, fp32"')
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--faults", type=int, default=150)
    parser.add_argument("--crashes-only", action="store_true", help="chaos without outages")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, default=4)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    benchmarks[args.benchmark](args)


if __name__ == "__main__":
    main()
