import java.io.BufferedReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;

/**
 * Marks for the power-loss testbed, for Java 16 and later. Any thread may call these.
 *
 * <p>Each returns once the host has placed the mark. Outside the testbed they do nothing. A refused mark throws.
 */
public final class Marks {
    private static final Path SOCKET = Path.of("/run/testbed/marks");

    private Marks() {}

    /** This value is about to be stored. Null stands for a deletion. */
    public static void begin(String key, String value) {
        send("begin", key, value == null ? "--deleted" : value);
    }

    /** It is saved: from now on it must survive a crash. */
    public static void ack(String key, String value) {
        send("ack", key, value == null ? "--deleted" : value);
    }

    /** A named place, at which a plan can ask for a crash. */
    public static void point(String name) {
        send("point", name, "");
    }

    private static void send(String verb, String key, String value) {
        if (!key.matches("\\S+") || value.contains("\n")) {
            throw new IllegalArgumentException("mark: a key is one word, and a value is one line");
        }
        if (!Files.exists(SOCKET)) {
            return;
        }
        try (SocketChannel host = SocketChannel.open(UnixDomainSocketAddress.of(SOCKET))) {
            ByteBuffer line = StandardCharsets.UTF_8.encode(String.join(" ", verb, key, value).trim().concat("\n"));
            while (line.hasRemaining()) {
                host.write(line);
            }
            String answer = new BufferedReader(Channels.newReader(host, StandardCharsets.UTF_8)).readLine();
            if (!"ok".equals(answer)) {
                throw new IllegalStateException("mark: the host did not take it: " + answer);
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
