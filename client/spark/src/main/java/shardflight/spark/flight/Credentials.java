package shardflight.spark.flight;

import io.grpc.netty.GrpcSslContexts;
import io.netty.handler.ssl.SslContext;
import io.netty.handler.ssl.SslContextBuilder;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.Serializable;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;

/** Who calls, and whom it trusts. Any part may be empty. No message repeats a value. */
final class Credentials implements Serializable {
    private static final long serialVersionUID = 1;
    private static final String PEM = "-----BEGIN ";

    final String authorization;
    private final String authorities;
    private final String certificate;
    private final String key;

    /** Files are read here, on the driver, so that executors need none. */
    Credentials(Options options) {
        authorization = authorization(options);
        authorities = pem(options, "ca");
        certificate = pem(options, "cert");
        key = pem(options, "secret_key");
        if (certificate.isEmpty() != key.isEmpty()) {
            throw new IllegalArgumentException("Give the options 'cert' and 'secret_key' together.");
        }
        if (!key.isEmpty() && !key.contains(PEM + "PRIVATE KEY")) {
            throw new IllegalArgumentException(
                    "The option 'secret_key' must be an unencrypted PKCS #8 key; "
                            + "convert it with `openssl pkcs8 -topk8 -nocrypt`.");
        }
    }

    /** What sets one channel apart from another to the same address. */
    List<String> tlsMaterial() {
        return List.of(authorities, certificate, key);
    }

    boolean needTls() {
        return !authorities.isEmpty() || !certificate.isEmpty();
    }

    SslContext tlsContext() {
        SslContextBuilder context = GrpcSslContexts.forClient();
        if (!authorities.isEmpty()) {
            context.trustManager(stream(authorities));
        }
        if (!certificate.isEmpty()) {
            context.keyManager(stream(certificate), stream(key));
        }
        try {
            return context.build();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static String authorization(Options options) {
        List<String> given = new ArrayList<>();
        String user = options.get("user", "");
        String password = options.get("password", "");
        if (!user.isEmpty()) {
            byte[] pair = (user + ":" + password).getBytes(StandardCharsets.UTF_8);
            given.add("Basic " + Base64.getEncoder().encodeToString(pair));
        } else if (!password.isEmpty()) {
            throw new IllegalArgumentException("The option 'password' needs the option 'user'.");
        }
        addToken(options, "token", "Bearer ", given);
        addToken(options, "secret_api_key", "ApiKey ", given);
        if (given.size() > 1) {
            throw new IllegalArgumentException(
                    "Give only one of the options 'user', 'token' and 'secret_api_key'.");
        }
        return given.isEmpty() ? "" : given.get(0);
    }

    private static void addToken(Options options, String name, String scheme, List<String> given) {
        String token = options.get(name, "").strip();
        if (!token.matches("[!-~]*")) {
            throw new IllegalArgumentException(
                    "The option '" + name + "' must be the token alone: ASCII, with no space.");
        }
        if (!token.isEmpty()) {
            given.add(scheme + token);
        }
    }

    private static String pem(Options options, String name) {
        String value = options.get(name, "");
        try {
            return value.isEmpty() || value.contains(PEM) ? value : Files.readString(Path.of(value));
        } catch (IOException | InvalidPathException error) {
            throw new IllegalArgumentException(
                    "The option '"
                            + name
                            + "' is neither PEM text nor a file that the driver can read ("
                            + error.getClass().getSimpleName()
                            + ").");
        }
    }

    private static InputStream stream(String text) {
        return new ByteArrayInputStream(text.getBytes(StandardCharsets.UTF_8));
    }
}
