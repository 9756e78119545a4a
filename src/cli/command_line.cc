#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include "base/text.h"
#include "cli/completion.h"
#include "cli/launch_options.h"
#include "config/cluster_file.h"
#include "io/console.h"
#include "runtime/hardware.h"

namespace grappe::cli {
namespace {

void add_step(CLI::App& command, StepChoice& choice) {
  const auto take = [&choice](const std::string& text) {
    choice = {parse_integer(text), text == "best"};
    if (!choice.is_best && choice.step.value_or(0) < 1)
      throw CLI::ValidationError("--step", "expected a whole number from 1, or best");
  };
  command
      .add_option_function<std::string>(
          "--step", take, "The checkpoint, or best by held-out loss (default: the newest)")
      ->type_name("N");
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", std::function(describe_version),
                          "Print the version and the back ends");
    app_.require_subcommand(0, 1);
    app_.footer(
        "Exit codes: 0 done; 1 failed, and a retry may help; 2 the input is wrong; 75 stopped and "
        "saved.");
    add_init();
    add_training_commands();
    add_branch();
    add_plan();
    add_steering_commands();
    add_launching_commands();
    add_doctor();
    add_eval();
    add_generate();
    add_export();
  }

  ExitCode run(int argc, char** argv) {
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (!words.empty() && words[0] == "complete") {
      for (const std::string& word : completions(app_, std::span(words).subspan(1)))
        fmt::print("{}\n", word);
      return ExitCode::done;
    }
    if (!words.empty() && words[0] == "help") {
      const bool names_command = words.size() > 1 && actions_.contains(words[1]);
      fmt::print(
          "{}", names_command ? app_.get_subcommand(words[1])->help(app_.get_name()) : app_.help());
      return ExitCode::done;
    }
    std::vector<std::string> names;
    names.reserve(actions_.size());
    for (const auto& [name, action] : actions_) names.push_back(name);
    if (!words.empty() && !words[0].starts_with('-') && !actions_.contains(words[0])) {
      reject("unknown command {}. Did you mean {}? `grappe --help` lists them", words[0],
             nearest(words[0], names));
    }
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return ExitCode::done;
    } catch (const CLI::ParseError& error) {
      reject("{}. See `grappe {}--help`", error.what(),
             actions_.contains(words[0]) ? words[0] + " " : "");
    }
    if (app_.get_subcommands().empty()) reject("no command given\n\n{}", app_.help());
    return actions_.at(app_.get_subcommands().front()->get_name())();
  }

 private:
  CLI::App& add_command(const std::string& name, const std::string& help,
                        const std::string& example, std::function<ExitCode()> action) {
    actions_[name] = std::move(action);
    return *app_.add_subcommand(name, help)
                ->footer(fmt::format("Example: grappe {} {}", name, example));
  }

  void add_training_commands() {
    CLI::App& trainer =
        add_command("train", "Start a run, resume it, or join it",
                    "run.toml --workers 2 --set train.steps=100", [this] { return train(run_); });
    CLI::App& preparer =
        add_command("prepare", "Tokenize a run's data into the cache, or show what is trained",
                    "run.toml --show 2", [this] { return prepare(run_, prepare_); });
    CLI::App& printer = add_command("program", "Print the instructions of one rank's step",
                                    "run.toml --workers 4 --rank 3 --set parallel.pipeline=2",
                                    [this] { return print_program(run_, rank_); });
    for (CLI::App* command : {&trainer, &preparer, &printer}) {
      command->add_option("RUN.toml", run_.file, "The run file")->required()->type_name("");
      add_overrides(*command, run_.overrides);
    }
    for (CLI::App* command : {&trainer, &printer}) {
      add_number(*command, "--workers", run_.workers, kMaxLocalWorkers,
                 "Worker processes (default: one for each GPU, or 1)");
    }
    add_store(trainer, run_.store);
    add_text(trainer, "--relative-to", run_.folder, "FOLDER",
             "Read paths as if the run file lay there");
    preparer.add_option("--out", prepare_.out, "Also write the ids of data.train here")
        ->type_name("FILE.npy");
    add_number(preparer, "--show", prepare_.show, INT64_MAX,
               "Print the first N records as the model sees them");
    add_number(preparer, "--step", prepare_.step, 1'000'000'000'000,
               "Print that step's samples instead");
    preparer.add_flag("--json", prepare_.json, "Print their input_ids and labels, one line each");
    printer.add_option("--rank", rank_, "The rank (default: 0)")
        ->transform(whole_number(0, kMaxLocalWorkers))
        ->type_name("N");
  }

  void add_init() {
    CLI::App& command =
        add_command("init", "Write a run file for a model and its data",
                    "--model HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl",
                    [this] { return init(init_); });
    command.add_option("RUN.toml", init_.file, "The file to write (default: run.toml)")
        ->type_name("");
    command.add_option("--model", init_.model, "A Hugging Face folder or a hub id")
        ->required()
        ->type_name("M");
    add_repeated(command, "--data", init_.data, "PATH", "A file, folder, pattern or hf:// address");
    command.get_option("--data")->required();
    add_repeated(command, "--set", init_.settings, "data.KEY=VALUE",
                 "One more key that says how the data is read");
    command.add_flag("--lora", init_.lora)->group("");
  }

  void add_branch() {
    CLI::App& command =
        add_command("branch", "Start a new run from a checkpoint, optimizer state included",
                    "runs/demo runs/longer --step 500", [this] { return branch(branch_); });
    command.add_option("RUN_DIR", branch_.run_dir, "The run directory, or its run file")
        ->required()
        ->type_name("");
    command.add_option("NEW_DIR", branch_.out, "A new or empty folder")->required()->type_name("");
    add_step(command, branch_.step);
    add_overrides(command, branch_.overrides);
  }

  void add_plan() {
    CLI::App& command =
        add_command("plan", "Show the memory and time that each layout would take",
                    "run.toml --cluster h100 --workers 64", [this] { return plan(run_, plan_); });
    command.add_option("RUN.toml", run_.file, "The run file")->required()->type_name("");
    add_overrides(command, run_.overrides);
    add_number(command, "--workers", run_.workers, 1'000'000,
               "Over all machines (default: one for each GPU, or 1)");
    add_text(command, "--cluster", plan_.cluster, "FILE",
             "A cluster file, or one of " + preset_names() + " (default: this machine, measured)");
    command
        .add_option_function<double>(
            "--node-mtbf-hours", [this](const double& hours) { plan_.node_mtbf_hours = hours; },
            "The mean time between one machine's failures (default: 6335)")
        ->check(number_up_to(1e7, 1e-3))
        ->type_name("H");
    command.add_flag("--json", plan_.json, "Print it as JSON");
  }

  void add_steering_commands() {
    CLI::App& viewer = add_command("status", "Show a run's state, workers and goodput",
                                   "runs/demo --watch", [this] { return status(steer_); });
    CLI::App& resizer = add_command("resize", "Change the number of a live run's workers",
                                    "runs/demo 4", [this] { return resize(steer_); });
    CLI::App& drainer = add_command("drain", "Take a machine out of a live run", "runs/demo node7",
                                    [this] { return drain(steer_); });
    CLI::App& stopper = add_command("stop", "Save a live run, and end it on all machines",
                                    "runs/demo", [this] { return stop(steer_); });
    CLI::App& governor = add_command("power", "Change a live run's power budget", "runs/demo 5600",
                                     [this] { return power(steer_); });
    CLI::App& ward =
        add_command("quarantine", "List a run's sick devices, or clear them",
                    "runs/demo --clear node7:gpu3", [this] { return quarantine(steer_); });
    CLI::App& reporter =
        add_command("report", "Write a run's page as one HTML file", "runs/demo --out demo.html",
                    [this] { return write_report(steer_); });
    CLI::App& tracer =
        add_command("trace", "Trace one step of a live run on all ranks, for Perfetto",
                    "runs/demo --step 1200", [this] { return trace(steer_); });
    for (CLI::App* command :
         {&viewer, &resizer, &drainer, &stopper, &governor, &ward, &reporter, &tracer}) {
      command->add_option("RUN_DIR", steer_.run_dir, "The run directory, or its run file")
          ->required()
          ->type_name("");
      add_overrides(*command, steer_.overrides);
    }
    for (CLI::App* command : {&viewer, &ward})
      command->add_flag("--json", steer_.json, "Print it as JSON");
    governor.add_option("WATTS", steer_.budget, "For all of the run's devices together, or none")
        ->required()
        ->type_name("");
    add_text(ward, "--clear", steer_.clear, "WHICH", "HOST:DEVICE, HOST, a GPU's UUID, or all");
    add_text(reporter, "--out", steer_.out, "FILE",
             "Or - for standard output (default: report.html in the run directory)");
    add_number(tracer, "--step", steer_.step, INT64_MAX,
               "One that is still to come (default: the next)");
    viewer.add_flag("--watch", steer_.watch, "Print it every second, until the run ends");
    add_number(resizer, "N", steer_.workers, 1'000'000, "Workers over all machines")
        ->required()
        ->type_name("");
    drainer.add_option("HOST", steer_.host, "As `grappe status` names it")
        ->required()
        ->type_name("");
  }

  void add_launching_commands() {
    launch_.add_to_submit(add_command("submit", "Hand a run to Slurm or Kubernetes",
                                      "slurm run.toml --nodes 2:8 --gpus 8 --time 4:00:00", [this] {
                                        return launch_.submit(*app_.get_subcommand("submit"));
                                      }));
    launch_.add_to_sweep(
        add_command("sweep", "Try many settings, and stop the poor ones early",
                    "run.toml --grid optimizer.lr=1e-3,3e-3 --grid train.batch=16,32",
                    [this] { return launch_.sweep(*app_.get_subcommand("sweep")); }));
    add_command("probe", "Exit 0 if the agent that writes $GRAPPE_HEARTBEAT is alive",
                "--max-age 60", [this] { return probe(max_age_s_); })
        .add_option("--max-age", max_age_s_, "Of its last sign of life, in seconds (default: 30)")
        ->transform(whole_number(1, 1'000'000))
        ->type_name("S");
  }

  void add_doctor() {
    CLI::App& command = add_command(
        "doctor", "Check and measure this machine's devices, disk and network",
        "--store etcd://host:2379 --machines 4", [this] { return doctor(run_, doctor_); });
    command.add_option("RUN.toml", run_.file, "Take the device, run.dir and the store from it")
        ->type_name("");
    add_overrides(command, run_.overrides);
    add_store(command, run_.store);
    add_number(command, "--machines", doctor_.machines, 1'000'000,
               "Wait for so many (default: those that come within 10 s)");
    command.add_flag("--json", doctor_.json, "Print the report as JSON");
  }

  void add_inference_options(CLI::App& command) {
    command
        .add_option("MODEL", inference_.model,
                    "A run directory, a run file, a Hugging Face folder or a hub id")
        ->required()
        ->type_name("");
    add_step(command, inference_.step);
    command.add_flag("--json", inference_.json, "Print the result as JSON");
    add_number(command, "--workers", inference_.workers, kMaxLocalWorkers,
               "Worker processes (default: tensor times pipeline)");
    add_number(command, "--tensor", inference_.tensor, 64, "The tensor-parallel degree");
    add_number(command, "--pipeline", inference_.pipeline, 64, "The pipeline depth");
    add_number(command, "--threads", inference_.threads, 1024, "Threads of each worker");
    add_choice<DeviceKind>(command, "--device", inference_.device,
                           {{"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}},
                           "The device (default: a GPU if there is one)");
    add_precision(command, "--precision", inference_.precision,
                  "The precision (default: the device's)");
    add_overrides(command, inference_.overrides);
  }

  void add_eval() {
    CLI::App& command =
        add_command("eval", "Print a model's loss and perplexity", "runs/demo --data held_out.txt",
                    [this] { return eval(inference_, eval_); });
    command
        .add_option("--data", eval_.data,
                    "Files, folders or patterns (default: the run's data.eval)")
        ->type_name("PATH");
    add_number(command, "--seq-len", eval_.seq_len, int64_t{1} << 24,
               "Tokens in a sample (default: the run's, or 1024)");
    add_number(command, "--samples", eval_.samples, INT64_MAX, "Take only the first N samples");
    add_text(command, "--field", eval_.field, "NAME", "As data.field");
    add_text(command, "--prompt-field", eval_.prompt_field, "NAME", "As data.prompt_field");
    add_text(command, "--completion-field", eval_.completion_field, "NAME",
             "As data.completion_field");
    add_text(command, "--encoding", eval_.encoding, "NAME", "As data.encoding");
    add_inference_options(command);
  }

  void add_generate() {
    CLI::App& command = add_command("generate", "Continue a prompt",
                                    "runs/demo --prompt \"Once\" --temperature 0.8",
                                    [this] { return generate(inference_, generate_); });
    Sampling& sampling = generate_.sampling;
    CLI::Option* prompt =
        command.add_option("--prompt", generate_.prompt, "The text to continue (default: none)");
    command
        .add_option("--prompt-ids", generate_.prompt_ids,
                    "Token ids in place of text; ids are printed")
        ->delimiter(',')
        ->transform(whole_number(0, 1 << 24))
        ->excludes(prompt)
        ->type_name("A,B");
    command
        .add_option("--max-tokens", generate_.max_tokens, "The most tokens to add (default: 100)")
        ->transform(whole_number(1, 1 << 24))
        ->type_name("N");
    command
        .add_option("--temperature", sampling.temperature,
                    "0 takes the likeliest token (default: 0)")
        ->check(number_up_to(100));
    command.add_option("--top-k", sampling.top_k, "Sample from the N likeliest (default: all)")
        ->transform(whole_number(0, 1 << 24))
        ->type_name("N");
    command
        .add_option("--top-p", sampling.top_p,
                    "Sample from the likeliest that add up to this (default: 1)")
        ->check(number_up_to(1));
    command.add_option("--seed", sampling.seed, "For sampling (default: 0)")
        ->transform(whole_number(0, INT64_MAX))
        ->type_name("N");
    add_inference_options(command);
  }

  void add_export() {
    CLI::App& command =
        add_command("export", "Write a run's model as a Hugging Face folder, or as GGUF",
                    "runs/demo my-model --dtype bf16", [this] { return export_run(export_); });
    command.add_option("RUN_DIR", export_.run_dir, "The run directory, or its run file")
        ->required()
        ->type_name("");
    command
        .add_option("OUT", export_.out,
                    "A new or empty folder, a file for GGUF, or this run's earlier export")
        ->required()
        ->type_name("");
    add_precision(command, "--dtype", export_.precision, "The type of the weights (default: fp32)");
    add_choice<bool>(command, "--format", export_.is_gguf, {{"safetensors", false}, {"gguf", true}},
                     "gguf is for llama.cpp and Ollama (default: gguf where OUT ends so)");
    command
        .add_option("--max-shard-mb", export_.max_shard_mb,
                    "Of one safetensors file (default: 5000)")
        ->transform(whole_number(1, 1'000'000'000))
        ->type_name("N");
    add_step(command, export_.step);
    command.add_flag("--force", export_.force, "Replace another run's export");
    add_overrides(command, export_.overrides);
  }

  CLI::App app_{"Grappe trains language models.", "grappe"};
  std::map<std::string, std::function<ExitCode()>> actions_;
  RunArguments run_;
  PlanArguments plan_;
  DoctorArguments doctor_;
  LaunchOptions launch_;
  int max_age_s_ = 30;
  SteerArguments steer_;
  InitArguments init_;
  PrepareArguments prepare_;
  BranchArguments branch_;
  int rank_ = 0;
  InferenceArguments inference_;
  EvalArguments eval_;
  GenerateArguments generate_;
  ExportArguments export_;
};

}  // namespace

ExitCode run_command_line(int argc, char** argv) { return CommandLine().run(argc, argv); }

}  // namespace grappe::cli
