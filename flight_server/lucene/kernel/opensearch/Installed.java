package shardflight;

/** Names the engine that the kernel was compiled for. */
final class Installed {
    private Installed() {}

    static Engine engine() {
        return new OpenSearchEngine();
    }
}
